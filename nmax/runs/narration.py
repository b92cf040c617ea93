"""What a run says as it goes."""

import contextlib
from typing import Any, Self

from nmax.config.recipes import PROBING
from nmax.config.schema import FREE, departures
from nmax.data import audit
from nmax.models import cost
from nmax.ops.compile import chosen_precision
from nmax.runs.plan import Plan
from nmax.system import console, devices
from nmax.training.loop import Loop

SHOWN_CASES = 5
WORTH_SAYING, LONG_RUN_SECONDS = 60, 3600
SETTLED_CALLS = 3
"""By this many timed calls, the steps run at their true speed."""


def describe(plan: Plan) -> None:
    """Say what the settings resolved to, and what the audit found."""
    data, view, model, flat = plan.data, plan.view, plan.specs.model, plan.specs.flat()
    parameters = cost.count(cost.shapes(plan.trainer().scorer.model, view.size, view.channels)["params"])
    counts = ", ".join(f"{count:,} {split}" for split, count in data.counts.items())
    console.say(f"Data: {plan.specs.source.data}, {len(data.class_names)} classes; {counts}")
    if data.listing.reading:
        console.say(data.listing.reading)
    for finding in audit.findings(data):
        console.say(finding.text(None if finding.kind == "unreadable" and not data.listing.tolerant else SHOWN_CASES))
    weights = "pretrained" if model.pretrained else "from scratch"
    console.say(f"Model: {model.model} with {model.act} at {view.size} px, {parameters:,} parameters, {weights}")
    wanted = {"optimizer", "lr", "schedule", "epochs", "batch_size", "seed", *departures(flat)}
    wanted -= {*FREE, "model", "act", "size", "recipe", "pretrained", "preset"}
    if probing := flat["recipe"] in PROBING:  # Each stage has its own.
        wanted &= {*plan.record.given, "seed", "fit"}
    console.say(f"Recipe: {flat['recipe']}; {' '.join(f'{name}={flat[name]}' for name in flat if name in wanted)}")
    if plan.kept and not probing:
        console.say(f"As stored, where today's defaults differ: {' '.join(f'{n}={flat[n]}' for n in plan.kept)}")
    console.say(f"Device: {devices.label()}, {chosen_precision(plan.specs.optimizer.precision)}.")


class Narrator(contextlib.ExitStack):
    """Shows a bar for the epoch under way, a line for each that ends, and early on how long the run will take."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.loop, self._calls = loop, 0

    def __enter__(self) -> Self:
        self._open_bar()
        return self

    def _open_bar(self) -> None:
        if not self.loop.finished:
            title = f"Epoch {len(self.loop.progress.history) + 1}/{self.loop.schedule.epochs}"
            self._show = self.enter_context(console.bar(title, self.loop.steps))

    def stepped(self, seconds: float | None) -> None:
        loop, note = self.loop, devices.label()
        if seconds:
            left, self._calls = seconds * loop.steps_left, self._calls + 1
            note = f"{loop.order.batch_size / seconds:,.0f} images/s on {note}, {console.duration(left)} left"
            if self._calls == SETTLED_CALLS and left > WORTH_SAYING:
                advice = " Quicker settings: --recipe fast, a smaller --size (such as 32), fewer --epochs, or "
                advice += "--limit 2000 for a try."
                span = f"{left / 3600:.1f} hours" if left > LONG_RUN_SECONDS else console.duration(left)
                console.say(
                    f"This run will take about {span} on {devices.label()}.{advice * (left > LONG_RUN_SECONDS)}"
                )
        self._show(loop.progress.step, note)

    def epoch_ended(self, record: dict[str, Any]) -> None:
        self.close()
        scores = [
            f"{split} loss {record[f'{split}_loss']:.4f}, accuracy {record[f'{split}_accuracy']:.2%}"
            for split in ("train", "val")
            if record[f"{split}_loss"] is not None
        ]
        console.say(
            f"Epoch {record['epoch']}/{self.loop.schedule.epochs}: {'; '.join(scores)}; "
            f"rate {record['learning_rate']:.3g}; "
            f"{record['images_per_second']:,.0f} images/s, {console.duration(record['seconds'])}"
        )
        self._open_bar()
