"""`--pretrained RUN`: a run of the user's own, as the start of another."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nmax.config.resolve import Traits
from nmax.config.schema import departures, flag
from nmax.data import dataset
from nmax.data.dataset import Dataset
from nmax.data.listing import SPLITS
from nmax.data.view import View
from nmax.runs import assembly, migrations
from nmax.runs.folder import RunFolder
from nmax.runs.own import Own
from nmax.runs.record import Record
from nmax.system import console
from nmax.system.errors import UserError, require


@dataclass(frozen=True)
class Parent:
    folder: RunFolder
    record: Record
    view: View

    @classmethod
    def at(cls, pretrained: object) -> Self | None:
        """The run that the setting names, if it names a folder."""
        if not isinstance(pretrained, str) or not (path := Path(pretrained).expanduser()).is_dir():
            return None
        record = RunFolder(path).record()
        require(":" not in record.specs.model.model, f"{path} has a model of your own, so no run can start from it.")
        assert record.view is not None
        return cls(RunFolder(path), record, record.view)

    def flags(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, with the network that the weights need."""
        model, path = asdict(self.record.specs.model), self.folder.path
        needed = {name: model[name] for name in model.keys() - {"init", "pretrained", "freeze"}}
        require(":" not in model["act"] or "act" in given, f"If you trust {path}, give --act {model['act']}.")
        for name, value in (needed | asdict(self.record.specs.view)).items():
            require(given.get(name, value) == value, f"{path} has {flag(name)} {value}. Leave that flag out.")
        return {**departures(needed), "model": model["model"], "act": model["act"], **given}

    def traits(self, name: str) -> Traits:
        model, view = self.record.specs.model, asdict(self.record.specs.view)
        return replace(assembly.traits(name), act=model.act, norm=model.norm, weights=view)

    def variables(self, class_names: list[str], own: Own) -> dict[str, Any]:
        """Its weights, with the head's columns in the order of `class_names`. A new class starts at zero."""
        known = {name: i for i, name in enumerate(self.record.class_names)}
        model = assembly.network(self.record.specs.model, len(known), own)
        with migrations.readable(self.folder.path, None) as current:
            variables, _ = RunFolder(current).weights(model, self.view)
        columns = np.array([known.get(name, -1) for name in class_names])
        head = {name: np.where(columns < 0, 0, x[..., columns]) for name, x in variables["params"]["head"].items()}
        return {**variables, "params": {**variables["params"], "head": head}}

    def honest(self, data: Dataset) -> Dataset:
        """`data` with nothing held out that these weights were trained on, and no test image that they were picked by.

        Such images move to the split that the parent had them in, with the rest of their group.
        """
        if (roll := self.folder.roll()) is None:
            raise UserError(f"{self.folder.path} has lost its list of images, so new ones cannot be told from them.")
        rows = data.listed
        place = np.arange(len(SPLITS)).repeat([data.counts[split] for split in SPLITS])
        before, groups = place.copy(), data.groups[rows]
        for number in (1, 0):  # Validation, then training.
            seen = roll.has_seen(data, rows, roll.splits == number)
            place[np.isin(groups, groups[seen & (place > number)]) & (place > number)] = number
        if moved := np.sum(place != before):
            console.say(f"{moved:,} images move to the split in which {self.folder.path} had them.")
        splits = {split: rows[place == number] for number, split in enumerate(SPLITS)}
        return dataset.assembled(data.listing, data.decoded, data.class_names, data.labels, splits)
