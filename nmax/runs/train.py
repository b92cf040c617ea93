"""A whole run: from the data and the flags to a finished run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmax.config.recipes import PROBING
from nmax.data import sources
from nmax.runs import auto, fitting, results
from nmax.runs.plan import Plan, for_run
from nmax.system import console, devices, programs


def train(source: sources.Source, keywords: Mapping[str, Any]) -> Path:
    if keywords.get("distributed"):
        devices.join_hosts()
    programs.keep()
    with console.quiet(not devices.is_leader()):
        if warning := devices.unused_accelerator():
            console.say(warning)
        plan = for_run(source, keywords)
        carry_out(plan)
        return plan.folder.path


def carry_out(plan: Plan) -> None:
    """Train, or resume, and then score the best weights."""
    if plan.specs.recipe.recipe in PROBING:
        auto.carry_out(plan)
        return
    with fitting.fitted(plan) as progress:
        if devices.is_leader():
            results.finish(plan, progress)
        devices.agree(0)
