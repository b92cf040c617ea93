"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix."""


def unknown(kind: str, name: object, known: Iterable[str], otherwise: str = "") -> UserError:
    """The error for a name that is not in its table."""
    names = list(known)
    return UserError(f"Unknown {kind} {name!r}.{suggestion(name, names)} Choose from {', '.join(names)}{otherwise}.")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A question that names the nearest of `known`, if any is near."""
    return "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(str(name).lower(), known, n=1))


def require(condition: object, message: str) -> None:
    """Raise `message` as a `UserError` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def listed(items: Iterable[object], most: int | None = None) -> str:
    """`items` on a line each, for the end of a message."""
    lines = [f"\n  {item}" for item in items]
    return "".join(lines[:most]) + (f"\n  and {len(lines) - most:,} more" if most and len(lines) > most else "")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for use inside a one-line message."""
    return str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
