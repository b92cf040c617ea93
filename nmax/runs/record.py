"""What makes a run the run that it is. This is its `config.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from nmax.config import resolve
from nmax.config.schema import SETTINGS, Specs, departures
from nmax.data.view import View
from nmax.runs import own
from nmax.system.errors import UserError

FORMAT = 2
DATA_CHANGED = "the data has changed in its images, labels or splits"


class OtherRunError(UserError):
    """A command does not describe what is stored."""

    def __init__(self, changes: list[str], folder: object = "The folder", kind: str = "run") -> None:
        text = "; ".join(changes)
        super().__init__(f"{folder} holds another {kind}: {text}. Undo that to resume it, or choose another --out.")
        self.changes = changes


@dataclass(frozen=True)
class Record:
    """The settings, and all that was derived from the data and the code. What is `None` was never worked out."""

    specs: Specs
    given: tuple[str, ...]
    """The settings that the command named. The others came from defaults, which may since have changed."""
    class_names: list[str] = field(default_factory=list)
    view: View | None = None
    frozen: tuple[str, ...] | None = None
    places: Mapping[str, str] = field(default_factory=dict)
    """The absolute paths of the data."""
    data_fingerprint: str | None = None
    source_fingerprint: str | None = None
    """Of the images with their labels and the source's own splits, before nmax held any out."""
    code: own.Fingerprint = field(default_factory=own.Fingerprint)

    @classmethod
    def stored_as(cls, stored: Mapping[str, Any]) -> Self:
        derived = {name: stored[name] for name in cls.__dataclass_fields__ if stored.get(name) is not None}
        kinds: dict[str, Any] = {"given": tuple, "frozen": tuple, "view": View.stored_as}
        kinds["code"] = lambda parts: own.Fingerprint(**parts)
        specs = Specs.of({name: value for name, value in stored.items() if name in SETTINGS})
        return cls(specs, **{name: kinds.get(name, lambda x: x)(value) for name, value in derived.items()})

    def as_json(self, brief: bool = False) -> dict[str, Any]:
        """With `brief`, the settings that are at their declared defaults are left out."""
        derived = {name: value for name, value in asdict(self).items() if name != "specs"}
        return {**(departures(self.specs.flat()) if brief else self.specs.flat()), **derived}

    def changes(self, now: Self) -> list[str]:
        """What makes `now` another run than this one."""
        if changed := resolve.changes(self.specs, now.specs):
            return list(changed.values())
        if self.data_fingerprint not in (None, now.data_fingerprint):
            return [DATA_CHANGED]
        return [f"{what} has changed" for what in [own.edited(self.code, now.code)] if what]
