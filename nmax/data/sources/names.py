"""What the name of a folder, a file or a column says about it."""

import functools
import re
from collections.abc import Collection

from nmax.data.listing import UNLABELLED, spelled, split_named

STORAGE = re.compile(
    r"(jpeg )?(images?|imgs?|data|dataset|input|annotations?)( \d+)?"
    r"|(.* )?(part|batch|fold|shard|chunk|set|archive|upload|folder|images|vol) \d+( of \d+)?"
)
PERSON = "patient|pat|subject|subj|sub|participant|case|individual|donor"
SUBJECT = f"{PERSON}|lesion|specimen|slide|study|exam|visit|session|video|vid|clip|sequence|seq|series|track"


@functools.lru_cache(maxsize=1 << 16)
def words(name: str) -> str:
    """`name` as lower-case words and numbers, so that `TrainImages_2` is `train images 2`."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def loosely(name: str) -> str:
    """What is left of a name whatever its case, and however a spreadsheet writes the id `007`: `7` or `7.0`."""
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else spelled(name).casefold()


@functools.lru_cache(maxsize=1 << 16)
def split_within(name: str) -> str | None:
    """The one split that a word of `name` names. `toy_train` has one too, so this alone proves nothing."""
    splits = set(map(split_named, words(name).split())) - {None}
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else split_named(name) if not splits else None


def without_split(name: str) -> str:
    """What `boats_train` and `boats_test` share."""
    return " ".join(word for word in words(name).split() if not split_named(word))


def folder_split(path: str) -> str | None:
    """The split that the innermost such folder of a path names."""
    return next(filter(None, map(split_within, path.split("/")[-2::-1])), None)


def needs_no_label(path: str) -> bool:
    """Whether an image lies where publishers keep those whose labels they withhold."""
    return folder_split(path) in ("test", UNLABELLED)


def is_storage(name: str) -> bool:
    """Whether a folder is named for holding files, as `images` and `scans_part_2` are."""
    return bool(STORAGE.fullmatch(words(name)))


def is_subject(name: str, kinds: str = SUBJECT) -> bool:
    """Whether a folder is named like `patient017` or `video_3`."""
    return bool(re.fullmatch(rf"(.* )?({kinds})( id| no)? \d+( .*)?", words(name)))


def is_series(names: Collection[str]) -> bool:
    """Whether names differ only in their numbers."""
    return len(names) > 1 and len({re.sub(r"\d+", "0", name) for name in names}) == 1
