"""The commands and their flags. Nothing heavy is imported, so that `--help` is quick."""

import argparse
import difflib
import re
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import nmax
from nmax.cli import wording
from nmax.config.schema import FREE, GROUPS, SETTINGS, choices, flag, kinds
from nmax.system.errors import UserError, unknown

DATA = "a built-in name (digits, cifar10, intel, sports, flowers, cats_dogs), tfds:NAME, a folder, a CSV file or a zip"
PLACES = ("data_dir", "file_column", "label_column", "image_dir", "encoding", "skip_unreadable")
EVERYTHING = [name for name in SETTINGS if name != "data"]
ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


class Parser(argparse.ArgumentParser):
    """Leaves out the flags that were not given, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        options |= {"argument_default": argparse.SUPPRESS, "formatter_class": argparse.RawDescriptionHelpFormatter}
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        if choice := re.fullmatch(r"argument (\S+): invalid choice: '(.*)' \(choose from (.*)\)", message):
            raise unknown(choice[1].lower(), choice[2], choice[3].replace("'", "").split(", "))
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A bare `--augment` may come just before the data, which is then not its value."""
        words = list(sys.argv[1:] if args is None else args)
        for i, (word, after) in enumerate(zip(words, [*words[1:], ""], strict=False)):
            if word == "--augment" and not re.fullmatch(r"(?i)yes|no|true|false|(?!tfds:)[\w.]+:[\w.]+", after):
                words[i] += "=yes"
        return super().parse_args(words, namespace)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command's own parser must refuse a flag, since only it knows the nearest."""
        options, rest = super().parse_known_args(args, namespace)
        for name in (word.partition("=")[0] for word in rest if re.match(r"--?[A-Za-z]", word)):
            known = {each: each for each in self._option_string_actions}
            known |= {other: ours for other, ours in wording.SYNONYMS.items() if ours in known}
            words = {each.lstrip("-"): ours for each, ours in known.items()}
            nearest = difflib.get_close_matches(name.lstrip("-").lower(), words, n=1)
            guess = f" Did you mean {words[nearest[0]]}?" if nearest else ""
            raise UserError(f"Unknown flag {name}.{guess} See `{self.prog} --help`.")
        return options, rest

    def add_settings(
        self, names: Iterable[str], several: bool = False, group: Any = None, default: str | None = None
    ) -> None:
        """A flag for each of these settings. With `several`, those that shape a run take one value or more.

        By default each goes into its own setting's `group`, and its help has the `default` of training.
        """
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
            if not group and GROUPS[name] not in groups:
                groups[GROUPS[name]] = self.add_argument_group(GROUPS[name])
            within = group or groups[GROUPS[name]]
            help = f"{SETTINGS[name].metadata['help']} (default: {default or wording.default(name)})"
            within.add_argument(flag(name), help=help.replace("%", "%%"), **options)
            if kind is bool and "action" not in options:
                within.add_argument("--no" + flag(name)[1:], dest=name, action="store_false", help=argparse.SUPPRESS)


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ANSWERS:
        raise argparse.ArgumentTypeError(f"give yes or no, not {text!r}")
    return ANSWERS[text.lower()]


def _answer_or_file(text: str) -> bool | str:
    return ANSWERS.get(text.lower(), text)


def parser() -> Parser:
    root = Parser(
        prog="nmax",
        description="Train, compare and deploy image classifiers." + wording.examples(""),
        epilog="`nmax COMMAND --help` has each command's examples and flags.",
    )
    root.add_argument("--version", action="version", version=nmax.__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands", prog="nmax")

    def command(name: str, help: str, takes: str = "") -> Parser:
        about = f"{help[0].upper()}{help[1:]}.{wording.examples(name)}"
        usage = " ".join(filter(None, ("nmax", name, takes, "[flags]")))
        sub: Parser = commands.add_parser(name, help=help, description=about, usage=usage, prog=f"nmax {name}")
        if takes.startswith("RUN"):
            sub.add_argument("run", metavar="RUN", help="a run folder")
            sub.add_argument("--act", metavar="MODULE:FUNCTION", help="your own activation, if the run used one")
            sub.add_argument("--model", metavar="MODULE:NAME", help="your own model, if the run used one")
        if name in ("evaluate", "predict", "embed", "export"):
            sub.add_argument("--force", action="store_true", help="replace a file that nmax did not write")
        return sub

    _add_training(command("train", "train a classifier, or resume it", "DATA"), "train")

    inspect = command("inspect", "audit a data set without changing it", "DATA")
    inspect.add_argument("data", metavar="DATA", help=DATA)
    inspect.add_settings(name for name in EVERYTHING if GROUPS[name] == "data" or name == "noise")

    evaluate = command("evaluate", "score a run on its test split, or on other labelled images", "RUN [DATA]")
    evaluate.add_argument("data", metavar="DATA", nargs="?", help=f"{DATA} (default: the run's test split)")
    evaluate.add_argument("--noise", nargs="+", type=float, metavar="X", help="noise levels (default: the run's)")
    evaluate.add_argument("--json", metavar="FILE", help="write every score to this file")
    evaluate.add_settings((*PLACES, "limit", "tta"), default="as in the run")

    predict = command("predict", "classify images", "RUN PATH...")
    predict.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or zips")
    predict.add_argument("--csv", metavar="FILE", help="write the answers to this file (default: print them)")
    predict.add_argument("--top-k", type=int, metavar="N", help="give the N likeliest classes (default: 1)")
    predict.add_argument("--threshold", type=float, metavar="X", help="decline below this confidence (default: 0)")
    predict.add_argument("--reject-unknown", action="store_true", help="decline images that are unlike every class")
    predict.add_argument("--sort-into", metavar="DIR", help="copy each image into a folder of its predicted class")
    predict.add_settings(("skip_unreadable", "encoding", "tta"))

    embed = command("embed", "write each image's features", "RUN PATH... --out FILE.npz")
    embed.add_argument("paths", metavar="PATH", nargs="+", help="images, folders or zips")
    embed.add_argument("--out", metavar="FILE.npz", required=True, help="it gets the arrays paths and features")
    embed.add_settings(("skip_unreadable", "encoding"))

    export = command("export", "write a model that takes pixels and gives probabilities", "RUN")
    export.add_argument("--format", choices=("onnx", "stablehlo"), help="(default: the suffix of --out, or onnx)")
    export.add_argument("--quantize", choices=("int8",), help="write an ONNX file of about a quarter the size")
    export.add_argument("--out", metavar="FILE", help="(default: model.FORMAT in the run folder)")

    _add_training(command("compare", "train variants over seeds or folds, and say which is better", "DATA"), "compare")

    runs = command("runs", "list runs, with the settings in which they differ", "[DIR]")
    runs.add_argument("folder", metavar="DIR", nargs="?", help="a folder of runs, or a study (default: runs)")
    runs.add_argument("--all", dest="everything", action="store_true", help="also show the defaults that differ")

    finish = command("finish", "score and report a stopped run as it stands", "RUN [DATA]")
    finish.add_argument("data", metavar="DATA", nargs="?", help="the run's data, if it has moved")
    finish.add_argument("--drop-state", action="store_true", help="then delete what only more training would need")
    finish.add_settings(("data_dir", "image_dir", "tta", "report"), default="as in the run")

    command("models", "list the models")
    cache = command("cache", "show what the cache holds")
    cache.add_argument("--clear", action="store_true", help="delete all of it that is not in use")
    return root


def _add_training(sub: Parser, command: str) -> None:
    """The flags of `train` or `compare`, with those that most people need first."""
    study, common = command == "compare", wording.COMMON[command]
    lists = "A flag that shapes a run may take several values, and each combination is a\nvariant."
    sub.epilog = wording.ORDER
    sub.add_argument("data", metavar="DATA", nargs="?", help=DATA)
    first = sub.add_argument_group("most used", lists if study else None)
    if study:
        first.add_argument("--seeds", type=int, metavar="N", help="runs of each variant (default: 5)")
        first.add_argument("--folds", type=int, metavar="K", help="cross-validate: folds take the place of seeds")
        first.add_argument("--tune-lr", action="store_true", help="first tune each variant's rate on validation data")
        first.add_argument("--names", nargs="+", metavar="NAME", help="one for each variant (default: what varies)")
        more = sub.add_argument_group("study")
        more.add_argument("--test-noise", nargs="+", type=float, metavar="X", help="also test at these noise levels")
        more.add_argument("--at-once", type=int, metavar="N", help="runs that share the device (default: what fits)")
    sub.add_settings(common, study, first)
    first.add_argument(
        "--config", metavar="FILE", help="take DATA and the settings from a run's config.json; flags win"
    )
    sub.add_settings((name for name in EVERYTHING if name not in (*common, *["fold"] * study)), study)
