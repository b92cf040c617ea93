"""One way to understand a source, and the rule that picks among several."""

from collections import Counter
from dataclasses import dataclass, field

from nmax.data.listing import Item, in_order
from nmax.data.sources import tables
from nmax.data.sources.evidence import Evidence
from nmax.data.sources.names import needs_no_label
from nmax.system.errors import UserError, listed

LAYOUT = "Put each class in a folder of its own, or train on a CSV file of file names and labels."
SHOWN_CLASSES = 5


@dataclass
class Reading:
    """`labels` and `splits` say where they come from, and `pick` how the user asks for this reading."""

    labels: str
    pick: str = ""
    items: dict[str, Item] = field(default_factory=dict)
    splits: str = ""
    files: list[str] = field(default_factory=list)
    """The label files that it explains."""
    objections: list[str] = field(default_factory=list)
    """Why it cannot be taken, a sentence each."""
    forced: bool = False
    """Whether the user picked it, so that what it leaves unexplained does not count against it."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = Counter(item.label for item in self.items.values())
        classes = [f"{name} ({counts[name]:,})" for name in in_order(counts)[:SHOWN_CLASSES]]
        more = f" and {len(counts) - SHOWN_CLASSES:,} more" if len(counts) > SHOWN_CLASSES else ""
        lines = [f"Labels from {self.labels}{': ' if counts else ''}{', '.join(classes)}{more}.", *self.objections]
        lines += [f"To use it, {self.pick}."] if self.pick and counts else []
        return "\n".join(lines).replace("\n", "\n    ")


def choose(readings: list[Reading], evidence: Evidence) -> Reading:
    """The reading that alone explains the data."""
    if len(readings) == 1 and evidence.named and readings[0].objections:
        raise UserError("\n".join(readings[0].objections))
    claimed = dict.fromkeys(file for reading in readings for file in reading.files)
    for reading in readings:
        if reading.items and not reading.forced:
            reading.objections += _unexplained(reading, evidence, [f for f in claimed if f not in reading.files])
    sound = [reading for reading in readings if reading.items and not reading.objections]
    if len(sound) == 1:
        return sound[0]
    unread = f"\nnmax could not read labels from {tables.shown(evidence.unread)}. If they are there, save them as CSV."
    raise UserError(
        f"It is not clear what the images in {evidence.shown} are labelled by.{listed(readings, 8)}"
        f"{unread if evidence.unread else ''}{'' if claimed else f'\n{LAYOUT}'}"
    )


def _unexplained(reading: Reading, evidence: Evidence, files: list[str]) -> list[str]:
    objections = [f"It leaves {tables.shown(files)} unexplained."] if files else []
    listed_for_test = {e.path for table in evidence.tables for e in table.data if e.document.split == "test"}
    left = [p for p in evidence.images if p not in reading.items and p not in listed_for_test and not needs_no_label(p)]
    if len(left) >= len(reading.items) + len(reading.problems):
        objections.append(f"It gives no label to {len(left):,} images, such as {left[0]}.")
    return objections
