"""The runs of one variant: one for each seed, or one for each fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nmax.data import dataset
from nmax.runs import results, train
from nmax.runs.plan import Plan
from nmax.runs.record import DATA_CHANGED, OtherRunError
from nmax.studies import together, tuning
from nmax.studies.folder import Variant
from nmax.system import console
from nmax.training.loop import DivergedError


class Repeat(NamedTuple):
    title: str
    plan: Plan
    search: dict[str, Any] | None = None
    """The search that chose its learning rate."""


def planned(variant: Variant, count: int, study: Path) -> list[Repeat]:
    """Each fold has another seed too, so that the folds' spread includes that of training."""
    first, found = variant.plan, []
    for i in range(count):
        seed = first.specs.order.seed + i
        kind, number = ("fold", i + 1) if first.specs.split.fold else ("seed", seed)
        run = first.changed(out=str(study / variant.folder / f"{kind}-{number}"), seed=seed)
        if kind == "fold" and i:
            run = _on_fold(run.changed(fold=f"{number}/{count}"))
        if run.folder.is_begun() and run.folder.record().data_fingerprint != run.record.data_fingerprint:
            raise OtherRunError([DATA_CHANGED], study, "study")
        found.append(Repeat(f"{variant.name}, {kind} {number}", run))
    return found


def _on_fold(run: Plan) -> Plan:
    """The view stays that of the first fold, so that the variant compiles once."""
    data = dataset.divided(run.data.listing, run.data.decoded, run.specs.split, run.data.class_names)
    data = run.parent.honest(data) if run.parent else data
    return replace(run, data=data, record=replace(run.record, data_fingerprint=data.fingerprint()))


def tuned(runs: dict[str, list[Repeat]], at_once: int) -> dict[str, list[Repeat]]:
    """The runs at their best rates. Seeds share a search. Folds cannot, since each validates on others' test images."""

    def searched(title: str, group: list[Repeat], stem: str, pattern: str) -> list[Repeat]:
        search = tuning.tune(title, group[0].plan, group[0].plan.folder.path.with_name(stem), pattern)
        return [Repeat(run.title, run.plan.changed(lr=search["lr"]), search) for run in group]

    jobs = []
    for name, group in runs.items():
        if group[0].plan.specs.split.fold:
            folders = [(run, run.plan.folder.path.name) for run in group]
            jobs += [partial(searched, run.title, [run], f"{folder}-rate", folder) for run, folder in folders]
        else:
            jobs.append(partial(searched, name, group, "rate", "seed-*"))
    done = (run for group in together.run(jobs, at_once) for run in group)
    return {name: [next(done) for _ in group] for name, group in runs.items()}


def result(repeat: Repeat, levels: Sequence[float], shared: bool = False) -> dict[str, Any]:
    """One run's test accuracy at its own noise and at `levels`. A run that diverges scores as a guess would.

    A run that `shared` the device records no time.
    """
    run = repeat.plan
    folder, data, guess = run.folder, run.data, 1 / len(run.data.class_names)
    if (found := folder.result()) is None:
        try:
            with console.in_background(repeat.title):
                train.carry_out(run)
            scores = folder.summary()
            found = {"accuracy": scores["test_accuracy"], "diverged": False, "at": {}}
            if not shared:
                found |= {"seconds": scores["seconds"], "seconds_per_epoch": scores["seconds"] / scores["epochs"]}
        except DivergedError:
            found = {"accuracy": guess, "diverged": True, "at": {}}
        console.say(f"{repeat.title}: " + ("diverged" if found["diverged"] else "done"))
    missing = [level for level in levels if str(level) not in found["at"]]
    with folder.held(run.own.model):
        best = results.classifier(run) if missing and not found["diverged"] else None
        for level in missing:
            answers = best and best.answers(data, data.splits["test"], level, run.specs.output.tta)
            found["at"][str(level)] = float(answers.right.mean()) if answers else guess
        folder.retire(found)
    return found
