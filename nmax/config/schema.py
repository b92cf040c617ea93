"""Every setting of a run. The command's flags and the keywords of `nmax.train` are these fields."""

import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from nmax.config import specs
from nmax.system.errors import require, unknown


@dataclass(frozen=True, kw_only=True)
class Config(
    specs.OutputSpec,
    specs.AugmentationSpec,
    specs.OrderSpec,
    specs.ScheduleSpec,
    specs.OptimizerSpec,
    specs.RecipeSpec,
    specs.ModelSpec,
    specs.SplitSpec,
    specs.ViewSpec,
    specs.SourceSpec,
):
    """Resolved settings, checked on construction."""

    def __post_init__(self) -> None:
        for name, value in checked({item.name: getattr(self, item.name) for item in fields(self)}).items():
            object.__setattr__(self, name, value)
        specs.ModelSpec.__post_init__(self)
        require(
            self.batch_size % self.accumulate == 0,
            f"--accumulate {self.accumulate} does not divide --batch-size {self.batch_size}. Change one of them.",
        )


SETTINGS = {item.name: item for item in fields(Config)}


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
