"""From the data and the flags to a run that is ready to start."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax

from nmax.config import resolve
from nmax.config.presets import BUILT_IN
from nmax.config.schema import FREE, Specs
from nmax.config.specs import ModelSpec, is_code
from nmax.data import dataset, sources
from nmax.data.dataset import Dataset
from nmax.data.listing import Listing
from nmax.data.view import View
from nmax.evaluation.scorer import Scorer
from nmax.models import activation, places
from nmax.ops.compile import chosen_precision
from nmax.runs import assembly, naming, own, roll
from nmax.runs.folder import RunFolder
from nmax.runs.own import Own
from nmax.runs.parent import Parent
from nmax.runs.record import OtherRunError, Record
from nmax.runs.roll import Roll
from nmax.system import devices
from nmax.system.errors import require
from nmax.training.step import Trainer


class Past(NamedTuple):
    """What an earlier command stored, for this one to resume."""

    record: Record
    roll: Roll | None


@dataclass(frozen=True)
class Plan:
    record: Record
    data: Dataset
    view: View
    own: Own
    kept: tuple[str, ...] = ()
    """The stored settings that stand where today's defaults differ."""
    start: Any = None
    """Variables to start from, in place of those that the settings name."""

    @property
    def specs(self) -> Specs:
        return self.record.specs

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.specs.output.out)).expanduser())

    @property
    def parent(self) -> Parent | None:
        return Parent.at(self.specs.model.pretrained)

    def changed(self, **settings: Any) -> Self:
        """The same data and view under other settings, which count as given."""
        given = tuple(sorted({*self.record.given, *settings} - FREE))
        return replace(self, record=replace(self.record, specs=self.specs.changed(**settings), given=given))

    def scorer(self, dtype: str = "float32") -> Scorer:
        spec, frozen, program = self.specs.model, self.record.frozen or (), self.record.code.program
        model = assembly.network(spec, len(self.data.class_names), self.own, dtype=dtype, frozen=frozen)
        return Scorer(model, self.view, program and (program, spec, len(self.data.class_names), dtype, frozen))

    def trainer(self) -> Trainer:
        spec = replace(self.specs.optimizer, precision=chosen_precision(self.specs.optimizer.precision))  # type: ignore[arg-type]
        pretrained = bool(self.specs.model.pretrained)
        scorer, classes = self.scorer(spec.precision), len(self.data.class_names)
        code = self.own.in_step(self.record.code.step)
        return Trainer(scorer, spec, self.specs.augmentation, pretrained, devices.mesh(), classes, code)


def resolved(name: str, flags: Mapping[str, Any], native: int = 1, count: int = 1) -> Specs:
    """The settings. Without the data's sizes it is a first look, so that a mistake need not wait for a download."""
    parent = Parent.at(flags.get("pretrained"))
    flags, traits = (parent.flags(flags), parent.traits) if parent else (flags, assembly.traits)
    specs = resolve.resolve(name, flags, traits, native, count)
    if not is_code(specs.model.act):
        activation.named(specs.model.act)
    custom = is_code(specs.model.model)
    for setting, noun in (("act", "activation"), ("norm", "normalisation")):
        require(not custom or setting not in flags, f"Your own model chooses its {noun}. Leave out {setting}.")
    return specs


def _fitted_to(listing: Listing, name: str, flags: Mapping[str, Any]) -> tuple[Specs, int]:
    """The settings for this data, with a run folder, and about how many pixels a side its images have."""
    native, count = sources.native_side(listing), sum(item.split == "train" for item in listing.items)
    specs = resolved(name, flags, native, count)
    if specs.output.out is None:
        specs = specs.changed(out=str(naming.fresh(specs, flags, resolved(name, {}, native, count))))
    return specs, native


def survey(source: sources.Source, flags: Mapping[str, Any]) -> tuple[Specs, Dataset, View]:
    """Resolve the settings, and read and split the data as a new run would."""
    name = sources.name(source)
    listing = sources.read(source, resolved(name, flags).source)
    specs, native = _fitted_to(listing, name, flags)
    parent = Parent.at(specs.model.pretrained)
    view = parent.view if parent else assembly.geometry(specs.view, listing, native)
    data = dataset.load(listing, view.framing, specs.split)
    return specs, parent.honest(data) if parent else data, view


def scaled(view: View, specs: Specs, data: Dataset) -> View:
    if parent := Parent.at(specs.model.pretrained):
        return parent.view
    return assembly.scaled(view, specs.view, specs.model, data.decoded.pixels, data.splits["train"])


def frozen_places(spec: ModelSpec) -> tuple[str, ...]:
    return places.frozen(spec.model, spec.freeze) if spec.freeze else ()


def for_run(source: sources.Source, keywords: Mapping[str, Any]) -> Plan:
    """The plan of `nmax train`, which resumes the run in its folder if there is one."""
    flags = own.separate(keywords)[0]
    out = flags.get("out") or naming.existing(resolved(sources.name(source), flags), flags)
    folder = RunFolder(Path(out).expanduser()) if out else None
    try:
        past = Past(folder.record(), folder.roll()) if folder and folder.has_work() else None
        return make(source, {**keywords, "out": out}, past)
    except OtherRunError as error:
        raise OtherRunError(error.changes, out) from None


def make(source: sources.Source, keywords: Mapping[str, Any], past: Past | None = None) -> Plan:
    """A new run, or with `past` the same run again: what is stored stands, and any other change is refused."""
    flags, code = own.separate(keywords)
    specs, data, view, kept = _recalled(source, flags, past) if past else (*survey(source, flags), ())
    _require_trainable(specs, data)
    stored = past.record if past else Record(specs, ())
    view = stored.view or scaled(view, specs, data)
    code = code.sized(len(data.class_names))
    frozen = frozen_places(specs.model) if stored.frozen is None else stored.frozen
    record = Record(
        specs,
        tuple(sorted(resolve.named(flags))),
        data.class_names,
        view,
        frozen,
        _places(specs),
        data.fingerprint(),
        stored.source_fingerprint if past and past.roll else roll.source_fingerprint(data.listing, data.decoded),
        assembly.tried(code, specs, view, len(data.class_names), frozen),
    )
    if past and (changes := stored.changes(record)):
        raise OtherRunError(changes)
    return Plan(record, data, view, code, kept)


def _recalled(
    source: sources.Source, flags: Mapping[str, Any], past: Past
) -> tuple[Specs, Dataset, View, tuple[str, ...]]:
    """Like `survey`, but on the stored settings, view and splits. It also names those that differ from today's."""
    stored, name = past.record, sources.name(source)
    spec = resolved(name, flags).source
    if (view := stored.view) is None:  # A study's variant that never started.
        listing = sources.every_image(source, spec)
        view = assembly.geometry(stored.specs.view, listing, sources.native_side(listing))
    if past.roll:
        data = roll.restore(source, spec, stored, past.roll, view.framing)
    else:
        data = dataset.load(sources.read(source, spec), view.framing, stored.specs.split)
    today = _fitted_to(data.listing, name, flags)[0]
    specs = resolve.resumed(stored.specs, today, {*resolve.named(flags), *stored.given})
    if changes := resolve.changes(stored.specs, specs):
        raise OtherRunError(list(changes.values()))
    return specs, data, view, tuple(key for key, value in today.flat().items() if value != specs.flat()[key])


def _require_trainable(specs: Specs, data: Dataset) -> None:
    name, size = specs.source.data, specs.order.batch_size
    data.require_readable(specs.source.skip_unreadable)
    require(len(data.splits["train"]), f"{name} has no training images. Add a train folder, or name it alone.")
    require(
        len(data.class_names) > 1,
        f"{name} has only the class {data.class_names[0]!r}. Give a folder with a subfolder for each class.",
    )
    parts = jax.device_count() * specs.optimizer.accumulate
    require(
        size % parts == 0,
        f"--batch-size {size} does not divide among {jax.device_count()} devices. "
        f"Use --batch-size {-(-size // parts) * parts}.",
    )


def _places(specs: Specs) -> dict[str, str]:
    paths = {name: getattr(specs.source, name) for name in ("data", "data_dir", "image_dir")}
    if specs.source.data in (*BUILT_IN, sources.ARRAYS) or specs.source.data.startswith("tfds:"):
        del paths["data"]
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in paths.items() if path}
