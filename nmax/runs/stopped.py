"""`nmax finish`: the result of a run that was stopped, with no more training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nmax.config.recipes import PROBING
from nmax.config.specs import is_code
from nmax.data import sources
from nmax.runs import auto, checkpoints, fitting, own, results, stages, trained, unseen
from nmax.runs.folder import RunFolder
from nmax.runs.plan import Plan
from nmax.runs.record import Record
from nmax.system import console, programs, storage
from nmax.system.errors import require


def finish(folder: RunFolder, code: Mapping[str, Any], where: Mapping[str, Any], output: Mapping[str, Any]) -> None:
    """Score the best weights so far. `code` names the user's own, and `where` the data if it has moved."""
    programs.keep()
    record = folder.record()
    if folder.is_scored():
        console.say(f"{folder.path} already has its result.")
        return
    require(
        record.specs.source.data != sources.ARRAYS,
        f"{folder.path} was trained on arrays, which it does not hold. Score it with nmax.load(...).evaluate(data).",
    )
    probing = record.specs.recipe.recipe in PROBING
    if probing:
        act = record.specs.model.act
        require(not is_code(act) or code.get("act") == act, f"If you trust {folder.path}, give --act {act}.")
    else:
        trained.Run(folder.path, **code)  # It refuses a run without weights, and code that is not the run's.
    assert record.view is not None
    data = unseen.own_data(record, folder.roll(), record.view.framing, where)
    specs = record.specs.changed(out=str(folder.path), distributed=False, **output)
    plan = Plan(replace(record, specs=specs), data, record.view, _own(record, code))
    if probing:
        auto.carry_out(plan, _stage_as_it_stands)
        return
    with fitting.held(plan, describe=False):
        progress = folder.progress()
        require(progress and progress.best_epoch, f"{folder.path} has no finished epoch. Run its command to resume it.")
        assert progress is not None
        console.say(f"Scoring {folder.path} after {len(progress.history)} of {specs.schedule.epochs} epochs.")
        folder.write_history(progress.history)  # The log may be ahead of the last checkpoint.
        results.finish(plan, progress, stopped=len(progress.history) < specs.schedule.epochs)


def drop_state(folder: RunFolder, code: Mapping[str, Any]) -> None:
    """Delete what only more training would need. The result stays, with its weights."""
    with folder.held(_own(folder.record(), code).model):
        require(folder.is_scored(), f"{folder.path} has trained since its result. Run this command again.")
        checkpoints.load(folder.best(folder.summary()["best_epoch"]))  # These will be the only weights.
        before = storage.size(folder.path)
        folder.drop_states()
        after = storage.size(folder.path)
    console.say(
        f"Freed {(before - after) / 1e6:,.1f} MB. {folder.path} takes {after / 1e6:,.1f} MB, and cannot train on."
    )


def _own(record: Record, code: Mapping[str, Any]) -> own.Own:
    return own.separate(code)[1].sized(len(record.class_names))


def _stage_as_it_stands(name: str, plan: Plan) -> stages.Stage:
    progress = plan.folder.progress()
    if not (progress and progress.best_epoch):
        raise auto.NoStageError
    return stages.stored(name, plan, progress)
