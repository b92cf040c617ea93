"""What each command does. The keywords are its flags."""

from pathlib import Path
from typing import Any

import numpy as np

import nmax
from nmax.system import console, storage
from nmax.system.errors import require

PREDICTION_COLUMNS = ["path", "prediction", "confidence"]


def train(data: str, **flags: Any) -> None:
    nmax.train(data, **flags)


def compare(data: str, **flags: Any) -> None:
    nmax.compare(data, **{name: True if value == [] else value for name, value in flags.items()})


def inspect(data: str, **flags: Any) -> None:
    from nmax.data import audit
    from nmax.runs import train as pipeline

    _, found, _ = pipeline.survey(data, flags)
    sizes, classes = audit.sizes(found), len(found.class_names)
    console.say(f"{data}: {sizes.total():,} labelled images in {classes} classes\n")
    counts = np.array([np.bincount(found.labels[rows], minlength=classes) for rows in found.splits.values()]).T
    rows = [*zip(found.class_names, counts, strict=True), ("(all)", counts.sum(0))]
    console.table(
        ["class", *found.splits, "total"], ([name, *(f"{n:,}" for n in (*row, row.sum()))] for name, row in rows)
    )
    given = {item.split for item in found.listing.items}
    if made := [split for split, count in found.counts.items() if count and split not in given]:
        console.say(f"\nnmax holds out: {', '.join(made)}.")
    if sizes:
        (usual, count), *_ = sizes.most_common(1)
        small, large = (pick(sizes, key=lambda size: size[0] * size[1]) for pick in (min, max))
        spans = ["{}x{}".format(*size) for size in (small, large, usual)]
        console.say(
            f"\nSizes: {spans[0]} to {spans[1]}. {count:,} are {spans[2]}, and {sizes.total() - count:,} are not."
        )
    for text in [finding.text() for finding in audit.findings(found)] or ["Nothing looks wrong."]:
        console.say("\n" + text)


def evaluate(run: str, act: str | None = None, json: str | None = None, **flags: Any) -> None:
    results = nmax.load(run, act=act).evaluate(**flags)
    first, top = results[0], ["top5_accuracy"] if "top5_accuracy" in results[0] else []
    which = "" if first["split"] == "train" else f"{first['split']} "
    console.say(f"{first['count']:,} {which}images, {'with' if first['tta'] else 'without'} --tta\n")
    console.table(
        ["noise", "accuracy", "95% interval", "balanced", *["top-5" for _ in top], "macro F1", "loss"],
        (
            [f"{r['noise']:g}", f"{r['accuracy']:.2%}", "{:.2%} to {:.2%}".format(*r["accuracy_interval"])]
            + [f"{r[name]:.2%}" for name in ("balanced_accuracy", *top)]
            + [f"{r['macro']['f1']:.4f}", f"{r['loss']:.4f}"]
            for r in results
        ),
    )
    console.say(f"\nBy class, at noise {first['noise']:g}:\n")
    console.table(
        ["class", "precision", "recall", "F1", "images"],
        (
            [name, *(f"{row[score]:.3f}" for score in ("precision", "recall", "f1")), row["support"]]
            for name, row in first["per_class"].items()
        ),
    )
    if json:
        storage.write_json(_output(json), results)


def predict(run: str, paths: list[str], act: str | None = None, csv: str | None = None, **flags: Any) -> None:
    out = csv and _output(csv)
    if out and out.is_file():  # It may well be the user's labels.
        with out.open(encoding="utf-8", errors="replace") as file:
            heading = file.readline(1000).strip()
        require(
            not heading or heading.startswith(",".join(PREDICTION_COLUMNS)),
            f"{out} exists and is not a file of predictions. Choose another --csv.",
        )
    results = nmax.load(run, act=act).predict(paths, **flags)
    ranks = range(1 + (not flags.get("threshold")), max((len(result.top) for result in results), default=0) + 1)
    ranks = ranks if flags.get("top_k", 1) > 1 else range(0)
    header = PREDICTION_COLUMNS + [f"{name}_{rank}" for rank in ranks for name in PREDICTION_COLUMNS[1:]]

    def cells(result: Any, declined: str, digits: int) -> list[Any]:
        pairs = [(result.prediction or declined, result.confidence), *(result.top[rank - 1] for rank in ranks)]
        return [result.path, *(cell for name, chance in pairs for cell in (name, f"{chance:.{digits}f}"))]

    if out:
        storage.write_csv(out, header, (cells(result, "", 6) for result in results))
        console.say(f"Wrote {len(results):,} predictions to {out}.")
    else:
        console.table(header, (cells(result, "(declined)", 4) for result in results))


def export(run: str, act: str | None = None, **flags: Any) -> None:
    console.say(f"Wrote {nmax.load(run, act=act).export(**flags)}. It gave the trained model's answers in a check.")


def models() -> None:
    from nmax.models import MODELS, cost, create, pretrained

    def row(name: str) -> list[Any]:
        entry = MODELS[name]
        variables, multiply_adds = cost.measure(create(name, 10, lowering="plain"), entry.size)
        counts = [f"{cost.count(tree):,}" for tree in (variables["params"], variables)]
        weights = "yes" if name in pretrained.SOURCES else ""
        return [name, *counts, f"{multiply_adds / 1e6:,.1f} M", entry.size, entry.min_size, entry.act, weights]

    header = [
        "model",
        "parameters",
        "with statistics",
        "multiply-adds",
        "at px",
        "smallest px",
        "activation",
        "pretrained",
    ]
    console.table(header, map(row, MODELS))
    console.say("\nCounts are for 10 classes and one colour image.")


def _output(name: str) -> Path:
    path = Path(name).expanduser()
    require(not path.is_dir(), f"{path} is a folder. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
