"""The commands and their flags. Nothing heavy is imported, so that `--help` is quick."""

import argparse
import re
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import nmax
from nmax.config.schema import FREE, GROUPS, SETTINGS, choices, flag, kinds
from nmax.system.errors import UserError

DATA = "a built-in name (digits, cifar10, intel, sports, flowers, cats_dogs), tfds:NAME, a folder, a CSV file or a zip"
PLACES = ("data_dir", "file_column", "label_column", "image_dir", "encoding", "skip_unreadable")
ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


class Parser(argparse.ArgumentParser):
    """Leaves out the flags that were not given, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A bare `--augment` may come just before the data, which is then not its value."""
        words = list(sys.argv[1:] if args is None else args)
        for i, (word, after) in enumerate(zip(words, [*words[1:], ""], strict=False)):
            if word == "--augment" and not re.fullmatch(r"(?i)yes|no|true|false|(?!tfds:)[\w.]+:[\w.]+", after):
                words[i] += "=yes"
        return super().parse_args(words, namespace)

    def add_settings(self, names: Iterable[str], several: bool = False) -> None:
        """A flag for each of these settings. With `several`, those that shape a run take one value or more."""
        groups: dict[str, Any] = {}
        for name in names:
            kind, many = kinds(name)[0], several and name not in FREE
            options: dict[str, Any] = {"type": kind, "nargs": "+" if many else None}
            options["metavar"] = "|".join(choices(name)) or {int: "N", float: "X"}.get(
                kind, name.split("_")[-1].upper()
            )
            if name == "pretrained":
                options = {"nargs": "*"} if many else {"nargs": "?", "const": True}
                options |= {"type": _answer_or_file, "metavar": "yes|no|FILE"}
            elif name == "augment":
                options |= {"type": _answer_or_file, "metavar": "yes|no|MODULE:NAME"}
            elif kind is bool and many:
                options = {"nargs": "*", "type": _yes_or_no, "metavar": "yes|no"}
            elif kind is bool:
                options = {"action": argparse.BooleanOptionalAction}
            if GROUPS[name] not in groups:
                groups[GROUPS[name]] = self.add_argument_group(GROUPS[name])
            group = groups[GROUPS[name]]
            group.add_argument(flag(name), help=SETTINGS[name].metadata["help"], **options)
            if kind is bool and "action" not in options:
                group.add_argument("--no" + flag(name)[1:], dest=name, action="store_false", help=argparse.SUPPRESS)


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ANSWERS:
        raise argparse.ArgumentTypeError(f"give yes or no, not {text!r}")
    return ANSWERS[text.lower()]


def _answer_or_file(text: str) -> bool | str:
    return ANSWERS.get(text.lower(), text)


def parser() -> Parser:
    root = Parser(prog="nmax", description="Train, compare and deploy image classifiers.")
    root.add_argument("--version", action="version", version=nmax.__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    everything = [name for name in SETTINGS if name != "data"]

    def command(name: str, help: str, subject: str | None) -> Parser:
        sub: Parser = commands.add_parser(name, help=help, description=help.capitalize() + ".")
        if subject == "data":
            sub.add_argument("data", metavar="DATA", help=DATA)
        elif subject == "run":
            sub.add_argument("run", metavar="RUN", help="a run folder")
            sub.add_argument("--act", metavar="MODULE:FUNCTION", help="your own activation, if the run used one")
            sub.add_argument("--model", metavar="MODULE:NAME", help="your own model, if the run used one")
            sub.add_argument("--force", action="store_true", help="replace a file that nmax did not write")
        return sub

    train = command("train", "train a classifier, or resume it", "data")
    train.epilog = "Defaults come from the recipe and the data. A run prints what it resolved."
    train.add_settings(everything)

    inspect = command("inspect", "audit a data set without changing it", "data")
    inspect.add_settings(name for name in everything if GROUPS[name] == "data" or name == "noise")

    evaluate = command("evaluate", "score a run on its test split, or on other labelled images", "run")
    evaluate.add_argument("data", metavar="DATA", nargs="?", help=DATA)
    evaluate.add_argument("--noise", nargs="+", type=float, metavar="X", help="the noise levels to score at")
    evaluate.add_argument("--json", metavar="FILE", help="write every score to this file")
    evaluate.add_settings((*PLACES, "limit", "tta"))

    predict = command("predict", "classify images", "run")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or zips")
    predict.add_argument("--csv", metavar="FILE", help="write the answers to this file")
    predict.add_argument("--top-k", type=int, metavar="N", help="give the N likeliest classes")
    predict.add_argument("--threshold", type=float, metavar="X", help="decline to answer below this confidence")
    predict.add_argument("--reject-unknown", action="store_true", help="decline images that are unlike every class")
    predict.add_argument("--sort-into", metavar="DIR", help="copy each image into a folder of its predicted class")
    predict.add_settings(("skip_unreadable", "encoding", "tta"))

    embed = command("embed", "write each image's features", "run")
    embed.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or zips")
    embed.add_argument("--out", metavar="FILE.npz", required=True, help="it gets the arrays paths and features")
    embed.add_settings(("skip_unreadable", "encoding"))

    export = command("export", "write a model that takes pixels and gives probabilities", "run")
    export.add_argument(
        "--format", choices=("onnx", "stablehlo"), help="by default as the suffix of --out says, or onnx"
    )
    export.add_argument("--quantize", choices=("int8",), help="write an ONNX file of about a quarter the size")
    export.add_argument("--out", metavar="FILE", help="by default model.FORMAT in the run folder")

    compare = command("compare", "train variants over several seeds, and say which is better", "data")
    compare.add_argument("--seeds", type=int, metavar="N", help="runs of each variant; by default 5")
    compare.add_argument("--test-noise", nargs="+", type=float, metavar="X", help="also test at these noise levels")
    compare.add_argument("--tune-lr", action="store_true", help="first tune each variant's rate on validation data")
    compare.add_argument("--at-once", type=int, metavar="N", help="runs that share the device; by default what fits")
    compare.add_settings(everything, several=True)

    command("models", "list the models", None)
    cache = command("cache", "show what the cache holds", None)
    cache.add_argument("--clear", action="store_true", help="delete all of it that is not in use")
    return root
