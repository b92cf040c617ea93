"""The recipe `auto`: look at each image once, and train only as much as the held-out answers ask for."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nmax.config import recipes
from nmax.data import sources
from nmax.evaluation import novelty, suspects
from nmax.evaluation.metrics import Answers
from nmax.models import registry
from nmax.runs import fitting, results, stages
from nmax.runs.plan import Plan
from nmax.runs.record import Record
from nmax.runs.stages import Probed, Stage
from nmax.system import console
from nmax.system.errors import require
from nmax.training.loop import DivergedError
from nmax.training.state import Progress

ENOUGH = 0.95
"""There is room while the held-out accuracy is surely below this."""
POOR = 0.8
"""Surely below this, the pretrained features do not fit the task, and a network from scratch is worth a try."""
SMALL_SIDE = 64
"""Images that are usually no larger than this suit a small network from scratch."""


type Train = Callable[[str, Plan], Stage]


class NoStageError(Exception):
    """There are to be no more stages."""


def carry_out(plan: Plan, train: Train = stages.trained) -> None:
    """Choose a stage, unless an earlier command has, and then score it. `train` gives the stages after the probes."""
    folder, begun = plan.folder, plan.folder.is_begun()
    require(
        not plan.specs.output.distributed, "This recipe runs on one host. Use --recipe finetune with --distributed."
    )
    with fitting.held(plan):
        if begun:
            console.say("Resuming from the stages and features that are stored.")
        if (choice := folder.choice()) is None:
            folder.begin(plan.record, plan.data, [])
            choice = _choose(plan, train)
        output = asdict(plan.specs.output)
        record = Record.stored_as(
            choice["record"] | output | {"places": plan.record.places, "data": plan.specs.source.data}
        )
        plan, progress = stages.on_view(plan, record), Progress.stored_as(choice["progress"])
        folder.begin(record, plan.data, progress.history)
        doubts = [suspects.Suspect(plan.data.listed[place], *rest) for place, *rest in choice["suspects"]]
        results.finish(plan, progress, results.Choice(choice["stages"], doubts))


def _choose(plan: Plan, train: Train) -> dict[str, Any]:
    """Run the stages, and store the best by validation with what the result needs to know of the others."""
    log: list[dict[str, Any]] = []

    def attempt[T: Stage](make: Callable[[], T]) -> T:
        started = time.monotonic()
        stage = make()
        seconds = time.monotonic() - started
        log.append({"name": stage.name, "val_accuracy": stage.accuracy, "seconds": seconds, "kept": False})
        scores = [f"validation accuracy {stage.accuracy:.2%}"] if stage.accuracy is not None else []
        if isinstance(stage, Probed) and len(stage.rows):
            scores.append(f"{stage.held_out.right.mean():.2%} of all {len(stage.rows):,} held-out answers right")
        console.say(f"Stage {len(log)}, {stage.name}: {'; '.join([*scores, console.duration(seconds)])}")
        return stage

    done: list[Stage] = [first := attempt(lambda: stages.probed(plan))]
    if plan.specs.recipe.recipe == "auto" and plan.data.counts["val"]:
        for make in _escalations(first, done, train):
            try:
                done.append(attempt(make))
            except DivergedError:
                console.say("That stage diverged, and is passed over.")
            except NoStageError:
                break
    best, probe = _best(done), _best([stage for stage in done if isinstance(stage, Probed)])
    log[done.index(best)]["kept"] = True
    console.say(f"Keeping the {best.name}.")

    specs = best.plan.specs.changed(recipe=plan.specs.recipe.recipe)
    places = np.empty(len(plan.data.labels), int)
    places[plan.data.listed] = np.arange(len(plan.data.listed))  # Unlike rows, these outlast a renaming of the files.
    choice = {
        "record": replace(best.plan.record, specs=specs, given=plan.record.given).as_json(),
        "progress": asdict(best.progress),
        "stages": log,
        "suspects": [(int(places[row]), *rest) for row, *rest in _suspects(probe, best)],
    }
    known = novelty.learn(plan.data, best.features)
    plan.folder.adopt(best.variables, best.progress, choice, known)
    return choice


def _best[T: Stage](done: list[T]) -> T:
    """Of equals, the earliest, which is the cheapest."""
    score = "val_balanced_accuracy" if done[0].plan.specs.order.balance else "val_accuracy"
    return max(done, key=lambda stage: stage.progress.best[score] or 0)


def _escalations(first: Probed, done: list[Stage], train: Train) -> Iterator[Callable[[], Stage]]:
    """The stages that are worth a try, each decided once those before it are `done`."""
    plan, data, model = first.plan, first.plan.data, first.plan.specs.model
    native, side = sources.native_side(data.listing), int(np.median(data.decoded.sizes[data.splits["train"]].max(1)))
    backbone = {"model": model.model, "pretrained": model.pretrained}
    usual, fixed = registry.entry(model.model).size, set(plan.record.given)
    if _best(done).is_below(ENOUGH) and "size" not in fixed and not plan.parent and plan.view.size < usual <= side:
        yield lambda: stages.probed(stages.replanned(plan, "larger", native, **backbone, recipe="probe", size=usual))
    if not _best(done).is_below(ENOUGH):
        return
    probe = _best([stage for stage in done if isinstance(stage, Probed)])
    flip = {} if "flip" in fixed else {"flip": "alternate" if probe.mirrors_harmlessly() else "none"}
    if flip:
        console.say(
            f"Mirroring is {'off: nothing shows that it' if flip['flip'] == 'none' else 'on, since it'} is harmless."
        )

    def scratch() -> Stage:
        settings = recipes.SCRATCH_STAGE | flip | {"size": int(np.clip(side, 16, SMALL_SIDE))}
        return train("small network from scratch", stages.replanned(plan, "scratch", native, **settings))

    def tuned() -> Stage:
        epochs = int(np.clip(round(recipes.TUNING_IMAGES / data.counts["train"]), 1, recipes.TUNING_EPOCHS))
        settings = recipes.TUNING_STAGE | backbone | flip | {"size": probe.plan.view.size, "epochs": epochs}
        made = stages.replanned(plan, "tuned", native, **settings)
        return train("backbone with its last blocks trained", replace(made, start=probe.variables))

    may_replace = not fixed & {"model", "pretrained", "freeze"}
    if may_replace and side <= SMALL_SIDE:
        yield scratch
    if _best(done).is_below(ENOUGH):
        yield tuned
    if may_replace and side > SMALL_SIDE and _best(done).is_below(POOR):
        yield scratch


def _suspects(probe: Probed, best: Stage) -> list[suspects.Suspect]:
    """The kept model judges the held-out images, and the probe's folds judge the training images if it is any good.

    The choice is made by now, so the test split cannot sway it. The test needs its features in float32 anyway.
    """
    data, found = best.plan.data, []
    if not (data.counts["val"] and probe.is_below(POOR)):
        trained_on = np.isin(probe.rows, data.splits["train"])
        found += suspects.find(probe.rows[trained_on], Answers(*(values[trained_on] for values in probe.held_out)))
    for split, precision in (("val", None), ("test", "float32")):
        if len(rows := data.splits[split]):
            found += suspects.find(rows, best.answers(rows, precision))
    return sorted(found, key=lambda suspect: -suspect.score)
