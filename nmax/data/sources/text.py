"""From bytes to text, for label files and the names in archives."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import chardet

from nmax.data.listing import in_order
from nmax.system.errors import UserError, require

ZIP_WESTERN = "cp850"
NOT_WESTERN = re.compile(
    r"[^\x00-\x7f\xa0À-ÏÑ-Üß-ïñ-üÿŒœ°µ²³±¿¡«»€£®©™…\u2013\u2014\u2018-\u201e]|[^\x00-\x7f]{4}|(?<!\w)[À-ÿ]{2,}(?!\w)"
)
"""What another script looks like when it is read as a Western one: odd signs, and words of accents alone."""


class Text(NamedTuple):
    text: str
    encoding: str
    sure: bool


def check_encoding(name: str | None) -> None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise UserError(f"Unknown --encoding {name!r}. Give one such as utf-8, cp1252, gbk or cp932.") from None


def decode(content: bytes, encoding: str | None, shown: str, western: str = "cp1252") -> Text:
    """`content` as text. A few names are little to go by, so only Unicode and sensible `western` text are sure."""
    era = chardet.EncodingEra.MODERN_WEB
    era |= chardet.EncodingEra.DOS if western == ZIP_WESTERN else era
    used = (
        encoding
        or chardet.detect(content, encoding_era=era, max_bytes=len(content) + 1, prefer_superset=True)["encoding"]
        or "utf-8"
    )
    try:
        text = content.decode(used).removeprefix("\ufeff")
    except UnicodeError:
        raise UserError(f"{shown} is not {used} text. Give its encoding with --encoding.") from None
    if encoding or used.lower().startswith("utf") or text.isascii():
        return Text(text, used.lower(), sure=True)
    return Text(text, used.lower(), text == content.decode(western, "replace") and not NOT_WESTERN.search(text))


def require_legible(names: Iterable[str], guess: str, shown: str) -> None:
    """Stop if class names depend on a guess at the encoding."""
    doubtful = in_order(name for name in set(names) if not name.isascii())
    require(
        not doubtful,
        f"The encoding of {shown} is in doubt. As {guess}, it names {', '.join(map(repr, doubtful[:8]))}. If that is "
        f"right, add --encoding {guess}. If not, give the right one, such as gbk, cp932, cp949, cp1250 or cp1252.",
    )
