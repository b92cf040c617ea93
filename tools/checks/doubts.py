"""Plants wrong labels in a copy of a run's data, and counts those found. Then counts the photos that the run declines.

python tools/checks/doubts.py RUN OTHER_PHOTOS [...]
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

import nmax
from nmax.data.sources.folders import find_images
from nmax.runs.trained import Run
from nmax.system import console, storage

PLANTED, FOREIGN = 0.04, 150


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8") as opened:
        return list(csv.DictReader(opened))


def planted(run: Run, draw: random.Random) -> str:
    rows = rows_of(run.path / "splits.csv")
    wrong = draw.sample(rows, round(PLANTED * len(rows)))
    for row in wrong:
        row["label"] = draw.choice([name for name in run.class_names if name != row["label"]])
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        labels, images = Path(folder, "labels.csv"), run.config.image_dir or run.config.data
        table = ((Path(row["path"]).relative_to(images), row["label"], row["split"]) for row in rows)
        labels.write_text(storage.as_csv(("path", "label", "split"), table), "utf-8")
        noisy = nmax.train(labels, image_dir=images, recipe="probe", report=False, out=Path(folder, "run"))
        first = {row["path"] for row in rows_of(noisy.path / "suspects.csv")[: 2 * len(wrong)]}
    found = sum(row["path"] in first for row in wrong)
    return f"{found} of {len(wrong)} planted labels are in the first {2 * len(wrong)}."


def declined(run: Run, name: str, paths: list[str]) -> str:
    answers = run.predict(paths, reject_unknown=True)
    return f"{sum(answer.prediction is None for answer in answers)} of {len(answers)} declined: {name}"


if __name__ == "__main__":
    run, draw = nmax.load(sys.argv[1]), random.Random(0)
    print(planted(run, draw))
    print(declined(run, "its own test images", [row["path"] for row in rows_of(run.path / "predictions.csv")]))
    for other in sys.argv[2:]:
        print(declined(run, other, [str(Path(other, path)) for path in draw.sample(find_images(other), FOREIGN)]))
