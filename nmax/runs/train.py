"""A whole run: from the data and the flags to a finished run folder."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nmax.config.recipes import PROBING
from nmax.data import sources
from nmax.runs import auto, fitting, replay, results
from nmax.runs.folder import METRICS
from nmax.runs.plan import Plan, for_run
from nmax.system import console, devices, programs, storage
from nmax.system.errors import require
from nmax.training.schedules import Plateau
from nmax.training.state import Progress

WORTH_FREEING = 50e6


def train(source: sources.Source, keywords: Mapping[str, Any]) -> Path:
    if keywords.get("distributed"):
        devices.join_hosts()
    programs.keep()
    with console.quiet(not devices.is_leader()):
        if warning := devices.unused_accelerator():
            console.say(warning)
        plan = for_run(source, replay.flags(sources.name(source), keywords))
        carry_out(plan)
        if (spare := sum(map(storage.size, plan.folder.states()))) > WORTH_FREEING:
            command = shlex.join(["nmax", "finish", str(plan.folder.path), "--drop-state"])
            console.say(f"{spare / 1e6:,.0f} MB of this run serve only to train on. `{command}` frees them.")
        return plan.folder.path


def carry_out(plan: Plan) -> None:
    """Train, or resume, and then score the best weights."""
    if plan.specs.recipe.recipe in PROBING:
        auto.carry_out(plan)
        return
    with (_recalled if _has_only_its_result(plan) else fitting.fitted)(plan) as progress:
        if devices.is_leader():
            results.finish(plan, progress)
        devices.agree(0)


def _has_only_its_result(plan: Plan) -> bool:
    """Whether the run has come to the end that `plan` asks for, and its state was then dropped."""
    folder = plan.folder
    if folder.states() or not folder.has_work() or not folder.is_scored():
        return False
    summary, schedule = folder.summary(), plan.specs.schedule
    return summary["epochs"] >= schedule.epochs or bool(
        schedule.early_stop and not summary.get("stopped") and folder.record().specs.schedule == schedule
    )


@contextlib.contextmanager
def _recalled(plan: Plan) -> Iterator[Progress]:
    with fitting.held(plan):
        history, best = plan.folder.history(), plan.folder.summary()["best_epoch"]
        require(
            len(history) >= best, f"{plan.folder.path} has lost its {METRICS}. Restore it, or choose another --out."
        )
        console.say(f"Resuming after {len(history)} epochs, with none left.")
        yield Progress(Plateau(plan.specs.schedule.lr), history, best_epoch=best)
