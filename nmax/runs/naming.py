"""The folder of a run that has no `--out`."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nmax.config import resolve
from nmax.config.schema import SETTINGS, Specs
from nmax.runs.folder import RunFolder
from nmax.system import storage
from nmax.system.errors import UserError

HOME = Path("runs")
LONGEST = 120


def existing(specs: Specs, flags: Mapping[str, Any]) -> Path | None:
    """The run that this command made, also if its name has other flags than today's defaults would put there."""
    stem, keys = _stem(specs), "|".join(resolve.named(flags))
    shape = rf"{re.escape(stem)}(-({keys})=((?!-\w+=).)*)*|(?=.{{30}}-[0-9a-f]{{8}}$){re.escape(stem[:30])}.*"
    for path in sorted(HOME.glob("*"), key=lambda path: (-len(path.name), path.name)):
        with contextlib.suppress(UserError):
            if re.fullmatch(shape, path.name):
                stored = RunFolder(path).record()
                now = resolve.resumed(stored.specs, specs, {*resolve.named(flags), *stored.given})
                if not resolve.changes(stored.specs, now).keys() - {"epochs"}:
                    return path
    return None


def fresh(specs: Specs, flags: Mapping[str, Any], usual: Specs) -> Path:
    """The data's name, and each flag that departs from the `usual` settings. More epochs keep the name.

    If a run under earlier defaults has that name, every flag goes in.
    """
    now, plain = specs.flat(), usual.flat()
    named = [name for name in SETTINGS if name in resolve.named(flags) - {"epochs"}]
    named = [name for name in named if (name, now[name]) != ("preset", specs.source.data)]
    short = _path(specs, (name for name in named if name in flags and now[name] != plain[name]))
    return _path(specs, named) if RunFolder(short).has_work() else short


def _path(specs: Specs, settings: Iterable[str]) -> Path:
    flat = specs.flat()
    name = _safe("-".join([_stem(specs), *(f"{setting}={flat[setting]}" for setting in settings)]))
    return HOME / (name if len(name.encode()) <= LONGEST else f"{name[:30]}-{storage.digest(name)[:8]}")


def _stem(specs: Specs) -> str:
    data, path = specs.source.data, Path(specs.source.data)
    return _safe(data if data.startswith("tfds:") else path.stem if path.is_file() else path.resolve().name)


def _safe(text: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", text)
