"""Finds the stored study that a command goes on with, and which of its variants are already there."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nmax.config.schema import FREE, SETTINGS, checked, flag
from nmax.data import sources
from nmax.runs import own, plan
from nmax.runs.naming import HOME
from nmax.runs.plan import Past, Plan
from nmax.runs.record import OtherRunError, Record
from nmax.studies.folder import StudyFolder, Variant
from nmax.studies.variants import Variants
from nmax.system import storage
from nmax.system.errors import UserError

STRICT = ("epochs", "precision", "tta")
"""A run may change these when it resumes, but a study's stored scores would then mislead."""


class Opened(NamedTuple):
    folder: StudyFolder
    record: dict[str, Any]
    variants: list[Variant]


def find(data: sources.Source, chosen: Variants, tune_lr: bool, out: str | Path | None) -> Opened:
    """The study that has these variants, or some of them and no others; or else a new one."""
    stem = f"compare-{Path(sources.name(data)).stem}-"
    if out and (folder := StudyFolder(Path(out).expanduser())).record():
        try:
            return _reopened(data, chosen, tune_lr, folder)
        except OtherRunError as error:
            raise OtherRunError(error.changes, folder.path, "study") from None
    sizes = {}
    for path in [] if out else sorted(HOME.glob("compare-*")):
        with contextlib.suppress(UserError):
            if re.fullmatch(re.escape(stem) + "[0-9a-f]{8}", path.name) and (record := StudyFolder(path).record()):
                sizes[path] = len(record["variants"])
    for path in sorted(sizes, key=lambda path: (sizes[path] < len(chosen), abs(sizes[path] - len(chosen)))):
        with contextlib.suppress(UserError):
            return _reopened(data, chosen, tune_lr, StudyFolder(path))
    variants = [Variant(name, number, plan.make(data, chosen[name])) for number, name in enumerate(chosen, 1)]
    identity = storage.digest(tune_lr, [variant.plan.record.as_json(brief=True) for variant in variants])
    return Opened(StudyFolder(Path(out).expanduser() if out else HOME / (stem + identity[:8])), {}, variants)


def _reopened(data: sources.Source, chosen: Variants, tune_lr: bool, folder: StudyFolder) -> Opened:
    """Variants are matched by their settings and code, since their names and their order may change."""
    record, pasts = folder.record(), folder.pasts()
    if record["tune_lr"] != tune_lr:
        raise OtherRunError([f"it was made {'without' if tune_lr else 'with'} --tune-lr"])
    numbers = {name: number for number, name in enumerate(pasts, 1)}
    plain = {name: own.separate(flags)[0] for name, flags in chosen.items()}
    differing = {(old, new): _differing(pasts[old].record, plain[new]) for old in pasts for new in chosen}
    found: dict[str, Variant] = {}
    reasons: dict[str, list[str]] = {}
    for old, new in sorted(differing, key=lambda pair: (len(differing[pair]), pair[0] != pair[1])):
        if old in numbers and new not in found:
            try:
                made = _resumed(data, chosen[new], pasts[old], differing[old, new])
                found[new] = Variant(new, numbers.pop(old), made)
            except OtherRunError as error:
                reasons.setdefault(old, error.changes)
    added = [name for name in chosen if name not in found]
    if added and numbers:  # A variant was replaced, and is not just one more.
        raise OtherRunError(list(dict.fromkeys(reason for old in numbers for reason in reasons[old])))
    sibling, past = next(iter(found.values())), next(iter(pasts.values()))
    for number, name in zip(itertools.count(len(pasts) + 1), added, strict=False):
        found[name] = Variant(name, number, _joining(data, chosen[name], sibling.plan, chosen[sibling.name], past))
    return Opened(folder, record, [found[name] for name in chosen])


def _differing(stored: Record, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that are not as stored."""
    before = stored.specs.flat()
    shaping = checked({name: flags[name] for name in flags.keys() & SETTINGS.keys() - FREE})
    return {name: value for name, value in shaping.items() if value != before[name]}


def _resumed(data: sources.Source, flags: Mapping[str, Any], past: Past, differing: Mapping[str, Any]) -> Plan:
    before = past.record.specs.flat()
    # These show another variant without a look at the data. Weights may have moved, and a preset may be implied.
    if plainly := sorted(differing.keys() - {"pretrained", "preset"}):
        raise OtherRunError([_change(name, before[name], differing[name]) for name in plainly])
    made = plan.make(data, flags, past)
    now = made.specs.flat()
    strict = [*STRICT, *["pretrained"] * (type(before["pretrained"]) is not type(now["pretrained"]))]
    if changed := [_change(name, before[name], now[name]) for name in strict if before[name] != now[name]]:
        raise OtherRunError(changed)
    return made


def _joining(
    data: sources.Source, flags: Mapping[str, Any], sibling: Plan, its_flags: Mapping[str, Any], past: Past
) -> Plan:
    """A new variant gets the study's own splits and defaults, also if nmax's have changed since."""
    made, stored = plan.make(data, flags), sibling.record
    if not sibling.kept and made.record.data_fingerprint == stored.data_fingerprint:
        return made
    then, today, ours = (each.specs.flat() for each in (sibling, plan.make(data, its_flags), made))
    kept = {name: then[name] for name in sibling.kept if name not in flags and ours[name] == today[name]}
    record = Record(
        made.specs.changed(**kept), made.record.given, stored.class_names, source_fingerprint=stored.source_fingerprint
    )
    return plan.make(data, flags, Past(record, past.roll))


def _change(name: str, old: Any, new: Any) -> str:
    return f"{flag(name)} was {old} and is now {new}"
