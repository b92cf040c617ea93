"""A whole run: from the data and the flags to a finished run folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax

from nmax.runs import assembly
from nmax.system import console
from nmax.system import devices
from nmax.runs import results
from nmax.runs import folder as runs
from nmax.runs import settings
from nmax.system import storage
from nmax.config.schema import SETTINGS
from nmax.config.schema import Config
from nmax.config.schema import checked
from nmax.data import audit
from nmax.data import dataset
from nmax.data import sources
from nmax.data.listing import Listing
from nmax.data.view import View
from nmax.system.errors import UserError
from nmax.system.errors import require
from nmax.evaluation.scorer import Scorer
from nmax.models import cost
from nmax.config.presets import BUILT_IN
from nmax.runs.trained import Run
from nmax.training import start
from nmax.training.loop import Loop
from nmax.training.progress import Keeper
from nmax.training.progress import Progress
from nmax.training.schedule import Plateau
from nmax.training.step import Trainer

SHOWN_CASES = 5
HOST_SETTINGS = ("seed", "lr", "epochs", "preset")
"""These reach the step as data or not at all, like the free settings, so they need no compilation of their own."""


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    config: Config
    data: dataset.Dataset
    view: View
    own: assembly.Own

    def trainer(self) -> Trainer:
        config, precision = self.config, devices.precision(self.config.precision)
        model = assembly.network(config, len(self.data.class_names), self.own, precision)
        blank = {
            name: item.default for name, item in SETTINGS.items() if item.metadata["free"] or name in HOST_SETTINGS
        }
        return Trainer(Scorer(model, self.view), replace(config, **blank, precision=precision), devices.mesh())  # type: ignore[arg-type]

    def trained(self) -> Run:
        named = self.config.act if ":" in self.config.act else None
        return Run(str(self.config.out), model=self.own.model, act=self.own.act or named)

    def derived(self) -> dict[str, Any]:
        """What a run records beside its settings."""
        places = {name: getattr(self.config, name) for name in ("data", "data_dir", "image_dir")}
        if self.config.data in (*BUILT_IN, sources.ARRAYS) or self.config.data.startswith("tfds:"):
            del places["data"]
        return {
            "class_names": self.data.class_names,
            "view": asdict(self.view),
            "places": {name: os.path.abspath(os.path.expanduser(path)) for name, path in places.items() if path},
            "data_fingerprint": self.data.fingerprint(),
            "activation_digest": assembly.activation_digest(self.config, self.own),
        }


def survey(source: sources.Source, flags: Mapping[str, Any]) -> tuple[Config, dataset.Dataset, View]:
    """Resolve the settings, and read the data as a run with them would."""
    name = sources.name(source)
    listing: Listing = sources.read(source, settings.resolve(name, flags, native=1, count=1))
    native, count = sources.native_side(listing), sum(item.split == "train" for item in listing.items)
    config = settings.resolve(name, flags, native, count)
    if config.out is None:
        usual = settings.resolve(name, {}, native, count)
        config = replace(config, out=str(settings.default_folder(config, flags, usual)))
    view = assembly.geometry(config, native)
    return config, dataset.load(listing, view.framing, config), view


def plan(source: sources.Source, keywords: Mapping[str, Any]) -> Plan:
    flags, own = assembly.separate(keywords)
    config, data, view = survey(source, flags)
    data.require_readable(config.skip_unreadable)
    require(len(data.splits["train"]), f"{config.data} has no training images. Add a train folder, or name it alone.")
    require(
        len(data.class_names) > 1,
        f"{config.data} has only the class {data.class_names[0]!r}. Give a folder with a subfolder for each class.",
    )
    parts = jax.device_count() * config.accumulate
    require(
        config.batch_size % parts == 0,
        f"--batch-size {config.batch_size} does not divide among {jax.device_count()} devices. "
        f"Use --batch-size {-(-config.batch_size // parts) * parts}.",
    )
    if own.model is not None:
        assembly.require_fit(own.model, view, len(data.class_names))
    return Plan(config, data, assembly.scaled(view, config, data.decoded.pixels, data.splits["train"]), own)


def train(source: sources.Source, keywords: Mapping[str, Any]) -> Run:
    if keywords.get("distributed"):
        devices.join_hosts()
    devices.keep_compiled_programs()
    with console.quiet(not devices.is_leader()):
        if warning := devices.unused_accelerator():
            console.say(warning)
        return carry_out(plan(source, keywords))


def carry_out(plan: Plan) -> Run:
    """Train, or resume, and then score the best weights."""
    with _fitted(plan) as progress:
        if devices.is_leader():
            results.finish(plan.trained(), plan.data, progress, plan.trainer().augmentation)
        devices.agree(0)
        return plan.trained()


def validation_accuracy(plan: Plan) -> float:
    """Train, or resume, without a look at the test split."""
    with _fitted(plan) as progress:
        return float(progress.history[progress.best_epoch - 1]["val_accuracy"])


@contextlib.contextmanager
def _fitted(plan: Plan) -> Iterator[Progress]:
    """Train to the end, and go on holding the run folder."""
    config, folder = plan.config, runs.RunFolder(Path(str(plan.config.out)).expanduser())
    if (folder.path / runs.CONFIG).exists():
        folder.record()  # Refuses another program's folder before anything is put in it.
    with runs.claimed(folder.path, runs.CONFIG) if devices.is_leader() else contextlib.nullcontext(), _advice(config):
        loop = open_loop(plan, folder)
        with results.EpochLog(folder, config) as log:
            loop.run(log.add)
        progress = loop.progress
        del loop  # Frees the optimiser's memory.
        yield progress


def open_loop(plan: Plan, folder: runs.RunFolder) -> Loop:
    """The loop at the folder's newest checkpoint, or at the start."""
    config, data, view, trainer = plan.config, plan.data, plan.view, plan.trainer()
    keeper, derived, resumed = Keeper(folder.checkpoints, config.checkpoint_minutes), plan.derived(), None
    if folder.has_work():
        folder.require_same_run(config, derived)
    describe(plan)
    console.say(f"Run folder: {folder.path}")
    if folder.has_work():
        shapes = cost.shapes(trainer.scorer.model, view.size, view.channels)
        resumed = keeper.restore(start.state(trainer, shapes, config.seed))
    if resumed:
        state, progress = resumed
        console.say(f"Resuming after {len(progress.history)} epochs and {progress.step} steps.")
    else:
        state = start.state(trainer, start.variables(trainer.scorer, config, data), config.seed)
        progress = Progress(Plateau(config.lr))
    loop = Loop(trainer, config, data, state, progress, keeper)
    devices.agree(0)  # Every host has read the folder before it changes.
    if devices.is_leader():
        folder.write_config(config, derived)
        folder.write_history(progress.history)
        if not loop.finished:  # They would describe weights that are about to be replaced.
            for name in (runs.SUMMARY, runs.PREDICTIONS, runs.REPORT):
                (folder.path / name).unlink(missing_ok=True)
        rows = (
            (data.path(row), data.class_names[data.labels[row]], split, f"{data.decoded.digests[row]:#018x}")
            for split, members in data.splits.items()
            for row in sorted(members)
        )
        storage.write_csv(folder.path / runs.SPLITS, ("path", "label", "split", "digest"), rows)
    return loop


def describe(plan: Plan) -> None:
    """Say what the settings resolved to, and what the audit found."""
    config, data, view = plan.config, plan.data, plan.view
    parameters = cost.count(cost.shapes(plan.trainer().scorer.model, view.size, view.channels)["params"])
    counts = ", ".join(f"{count:,} {split}" for split, count in data.counts.items())
    console.say(f"Data: {config.data}, {len(data.class_names)} classes; {counts}")
    for finding in audit.findings(data):
        console.say(finding.text(None if finding.kind == "unreadable" and not data.listing.tolerant else SHOWN_CASES))
    weights = "pretrained" if config.pretrained else "from scratch"
    console.say(f"Model: {config.model} with {config.act} at {config.size} px, {parameters:,} parameters, {weights}")
    always = ("optimizer", "lr", "schedule", "epochs", "batch_size", "seed")
    shown = [
        f"{name}={getattr(config, name)}"
        for name, item in SETTINGS.items()
        if name in always or (getattr(config, name) != item.default and not item.metadata["free"])
        if name not in ("model", "act", "size", "recipe", "pretrained", "preset")
    ]
    console.say(f"Recipe: {config.recipe}; {' '.join(shown)}")
    console.say(f"Device: {devices.label()}, {devices.precision(config.precision)}.")


@contextlib.contextmanager
def _advice(config: Config) -> Iterator[None]:
    """Turn the devices' failures into what to do about them."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        text = str(error).lower()
        if isinstance(error, UserError):
            raise
        if isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text:
            raise UserError(
                f"Out of memory. Add --accumulate {2 * config.accumulate} to take each batch in smaller parts, "
                "or lower --batch-size or --size."
            ) from error
        if jax.process_count() > 1 and any(word in text for word in ("gloo", "nccl", "connection", "coordination")):
            raise UserError("Another host was lost. Start the same command on every host to resume.") from error
        raise
