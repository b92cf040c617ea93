"""The flat settings that users give, and the specs that they resolve into."""

import numbers
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from typing import Any, Literal, Self

from nmax.config import specs
from nmax.system.errors import require, unknown


@dataclass(frozen=True, kw_only=True)
class Specs:
    """All of a run's settings. Only `runs` and `studies` hold them all; other code takes the spec that it reads."""

    source: specs.SourceSpec = field(metadata={"group": "data"})
    view: specs.ViewSpec = field(metadata={"group": "data"})
    split: specs.SplitSpec = field(metadata={"group": "data"})
    model: specs.ModelSpec = field(metadata={"group": "model"})
    recipe: specs.RecipeSpec = field(metadata={"group": "training"})
    schedule: specs.ScheduleSpec = field(metadata={"group": "training"})
    optimizer: specs.OptimizerSpec = field(metadata={"group": "training"})
    order: specs.OrderSpec = field(metadata={"group": "training"})
    augmentation: specs.AugmentationSpec = field(metadata={"group": "augmentation"})
    output: specs.OutputSpec = field(metadata={"group": "output"})

    def __post_init__(self) -> None:
        size, parts = self.order.batch_size, self.optimizer.accumulate
        require(size % parts == 0, f"--accumulate {parts} does not divide --batch-size {size}. Change one of them.")

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Check flat settings, and deal them out. Those that are missing take their declared defaults."""
        values = checked(settings)
        kinds: dict[str, Any] = {part.name: part.type for part in fields(cls)}
        return cls(
            **{
                name: kind(**{item.name: values[item.name] for item in fields(kind) if item.name in values})
                for name, kind in kinds.items()
            }
        )

    def flat(self) -> dict[str, Any]:
        return {name: value for part in asdict(self).values() for name, value in part.items()}

    def changed(self, **settings: Any) -> Self:
        return self.of(self.flat() | settings)


SETTINGS = {item.name: item for part in fields(Specs) for item in fields(part.type)}  # type: ignore[arg-type]
GROUPS = {item.name: part.metadata["group"] for part in fields(Specs) for item in fields(part.type)}  # type: ignore[arg-type]
FREE = frozenset(name for name, item in SETTINGS.items() if item.metadata["free"])
"""These do not shape the weights, so they may change when a run resumes."""
Config = make_dataclass("Config", [(name, item.type) for name, item in SETTINGS.items()], frozen=True)
"""The flat record that `Run.config` shows."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices(name: str) -> tuple[str, ...]:
    """The values that a setting allows, if it lists them."""
    annotation = SETTINGS[name].type
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()


def kinds(name: str) -> tuple[type, ...]:
    """The types that a setting allows."""
    annotation: Any = SETTINGS[name].type
    return (str,) if choices(name) else typing.get_args(annotation) or (annotation,)


def departures(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not at their declared defaults."""
    return {name: value for name, value in settings.items() if value != SETTINGS[name].default}


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` in their plain Python types, each checked on its own."""
    return {name: _checked(name, value) for name, value in settings.items()}


def _checked(name: str, value: Any) -> Any:
    if name not in SETTINGS:
        raise unknown("setting", name, SETTINGS)
    kind, within = kinds(name)[0], SETTINGS[name].metadata["within"]
    if within and isinstance(value, numbers.Integral if kind is int else numbers.Real):
        value = kind(value)
        low, high = map(float, within[1:-1].split(","))
        inside = (low < value or (low == value and within[0] == "[")) and (
            value < high or (value == high and within[-1] == "]")
        )
        require(inside, f"{flag(name)} {value:g} is out of range. Use a value in {within}.")
    require(isinstance(value, kinds(name)), f"{flag(name)} takes a value of type {kind.__name__}, not {value!r}.")
    if choices(name) and value not in choices(name):
        raise unknown(flag(name), value, choices(name))
    return value
