"""The commands that take a run. The keywords are their flags."""

from pathlib import Path
from typing import Any

import nmax
import nmax.runs.trained
from nmax.data import sorting, unlabelled
from nmax.runs.folder import RunFolder
from nmax.system import console, outputs, storage

PREDICTION_COLUMNS = ["path", "prediction", "confidence"]


def evaluate(
    run: str,
    act: str | None = None,
    model: str | None = None,
    json: str | None = None,
    force: bool = False,
    **flags: Any,
) -> None:
    if json:
        outputs.claim(json, force)
    results = nmax.load(run, act=act, model=model).evaluate(**flags)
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
        outputs.write(json, storage.as_json(results), force)


def predict(
    run: str,
    paths: list[str],
    act: str | None = None,
    model: str | None = None,
    csv: str | None = None,
    sort_into: str | None = None,
    force: bool = False,
    **flags: Any,
) -> None:
    if csv:
        outputs.claim(csv, force)
    results = nmax.load(run, act=act, model=model).predict(paths, **flags)
    ranks = range(
        1 + (not flags.get("threshold") and not flags.get("reject_unknown")),
        max((len(result.top) for result in results), default=0) + 1,
    )
    ranks = ranks if flags.get("top_k", 1) > 1 else range(0)
    header = PREDICTION_COLUMNS + [f"{name}_{rank}" for rank in ranks for name in PREDICTION_COLUMNS[1:]]

    def cells(result: Any, declined: str, digits: int) -> list[Any]:
        pairs = [(result.prediction or declined, result.confidence), *(result.top[rank - 1] for rank in ranks)]
        return [result.path, *(cell for name, chance in pairs for cell in (name, f"{chance:.{digits}f}"))]

    if csv:
        out = outputs.write(csv, storage.as_csv(header, (cells(result, "", 6) for result in results)), force)
        console.say(f"Wrote {len(results):,} predictions to {out}.")
    else:
        console.table(header, (cells(result, "(declined)", 4) for result in results))
    if sort_into:
        files = dict(unlabelled.named(paths, flags.get("encoding")))
        count = sorting.copy_into(sort_into, [(files[result.path], result.prediction) for result in results])
        console.say(f"Copied {count:,} images into {sort_into}.")


def embed(
    run: str,
    paths: list[str],
    out: str,
    act: str | None = None,
    model: str | None = None,
    force: bool = False,
    **flags: Any,
) -> None:
    outputs.claim(out, force)
    names, features = nmax.load(run, act=act, model=model).embed(paths, **flags)
    written = outputs.write(out, storage.as_npz(paths=names, features=features), force)
    console.say(f"Wrote {features.shape[1]:,} features for each of {len(names):,} images to {written}.")


def export(run: str, act: str | None = None, model: str | None = None, **flags: Any) -> None:
    console.say(
        f"Wrote {nmax.load(run, act=act, model=model).export(**flags)}. It gave the trained model's answers in a check."
    )


def finish(run: str, drop_state: bool = False, **flags: Any) -> None:
    from nmax.runs import stopped

    folder = RunFolder(Path(run).expanduser())
    where: dict[str, Any] = {name: flags.pop(name) for name in ("data", "data_dir", "image_dir") if name in flags}
    output: dict[str, Any] = {name: flags.pop(name) for name in ("tta", "report") if name in flags}
    stopped.finish(folder, flags, where, output)
    if drop_state:
        stopped.drop_state(folder, flags)
