"""Imports the user's code, and reports its mistakes at their place in it."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from nmax.system.errors import UserError, first_line, require

LIBRARIES = {"nmax", "jax", "jaxlib", "flax", "optax", "chex", "numpy", "ml_dtypes", *sys.stdlib_module_names}
"""A mistake that shows in one of these was made by their caller."""


def imported(name: str) -> Any:
    """What `package.module:name` names. Only a flag or a keyword may lead here, and never a stored setting."""
    module, _, attribute = name.partition(":")
    sys.path.append(folder := os.getcwd())  # The `nmax` command, unlike `python -m`, does not search it.
    try:
        with blamed(f"Cannot import {name}", "Give module:name, for a file module.py here or an installed package."):
            require(not module.endswith(".py") and "/" not in module, "it names a file")
            return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    finally:
        sys.path.remove(folder)


@contextlib.contextmanager
def blamed(what: str, advice: str = "", code: Any = None) -> Iterator[None]:
    """Turn any error into a `UserError` that gives the user's last line that ran, or else where `code` is defined."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        place = _raised_at(error) or _defined_at(code)
        cause = first_line(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"
        raise UserError(f"{what}{f' ({place})' * bool(place)}: {cause}. {advice}".strip()) from error


def _raised_at(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}"
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_library(frame.f_globals.get("__name__", ""))
    ]
    return places[-1] if places else ""


def _defined_at(code: Any) -> str:
    code = unwrapped(code)
    function = inspect.unwrap(code if inspect.isroutine(code) else getattr(code, "__call__", print))  # noqa: B004
    if not inspect.isfunction(function) or _is_library(function.__module__ or ""):
        return ""
    return f"{function.__code__.co_filename}, line {function.__code__.co_firstlineno}"


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


def unwrapped(code: Any) -> Any:
    return code.func if isinstance(code, functools.partial) else code


def needed(function: Any) -> int:
    """How many positional arguments a call must give."""
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
