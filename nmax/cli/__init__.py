"""The command line: its flags, and how errors end it. It imports nothing heavy, so that `--help` is quick."""

import argparse
import contextlib
import io
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import nmax
from nmax.config.schema import SETTINGS, choices, flag, kinds
from nmax.system.errors import UserError

DATA = "a built-in name (digits, cifar10, intel, sports, flowers, cats_dogs), tfds:NAME, a folder, a CSV file or a zip"
PLACES = ("data_dir", "file_column", "label_column", "image_dir", "skip_unreadable")


class Parser(argparse.ArgumentParser):
    """Leaves out the flags that were not given, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def add_settings(self, names: Iterable[str], several: bool = False) -> None:
        """A flag for each of these settings. With `several`, those that shape a run take one value or more."""
        for name in names:
            about, kind = SETTINGS[name].metadata, kinds(name)[0]
            many = several and not about["free"]
            options: dict[str, Any] = {"type": kind, "nargs": "+" if many else None}
            options["metavar"] = "|".join(choices(name)) or {int: "N", float: "X"}.get(
                kind, name.split("_")[-1].upper()
            )
            if name == "pretrained":
                options = {"nargs": "?", "const": True, "metavar": "FILE"}
            elif kind is bool and many:
                options = {"nargs": "*", "type": _yes_or_no, "metavar": "yes|no"}
            elif kind is bool:
                options = {"action": argparse.BooleanOptionalAction}
            group = self
            group.add_argument(flag(name), help=about["help"], **options)
            if kind is bool and "action" not in options:
                group.add_argument("--no" + flag(name)[1:], dest=name, action="store_false", help=argparse.SUPPRESS)


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false"):
        raise argparse.ArgumentTypeError(f"give yes or no, not {text!r}")
    return text.lower() in ("yes", "true")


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
        return sub

    train = command("train", "train a classifier, or resume it", "data")
    train.epilog = "Defaults come from the recipe and the data. A run prints what it resolved."
    train.add_settings(everything)

    inspect = command("inspect", "audit a data set without changing it", "data")
    inspect.add_settings(everything)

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
    predict.add_settings(("skip_unreadable", "tta"))

    export = command("export", "write a model that takes pixels and gives probabilities", "run")
    export.add_argument("--format", choices=("onnx", "stablehlo"), help="by default onnx")
    export.add_argument("--out", metavar="FILE", help="by default model.FORMAT in the run folder")

    compare = command("compare", "train variants over several seeds, and say which is better", "data")
    compare.add_argument("--seeds", type=int, metavar="N", help="runs of each variant; by default 5")
    compare.add_argument("--test-noise", nargs="+", type=float, metavar="X", help="also test at these noise levels")
    compare.add_argument("--tune-lr", action="store_true", help="first tune each variant's rate on validation data")
    compare.add_argument("--at-once", type=int, metavar="N", help="runs that share the device; by default what fits")
    compare.add_settings(everything, several=True)

    command("models", "list the models", None)
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    with clear_errors():
        options = vars(parser().parse_args(arguments))
        from nmax.cli import commands

        getattr(commands, options.pop("command"))(**options)


@contextlib.contextmanager
def clear_errors() -> Iterator[None]:
    """A user's mistake ends the program with status 2 and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Class names may be in a script that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        _fail(f"error: {error}", 2)
    except KeyboardInterrupt as stop:
        _fail(str(stop) or "Stopped.", 128 + getattr(stop, "number", signal.SIGINT))


def experiment(data: str) -> None:
    """`nmax train` on a built-in data set, with the flags of this process."""
    main(["train", data, f"--preset={data}", *sys.argv[1:]])


def _fail(message: str, status: int) -> NoReturn:
    from nmax.system.console import printable

    print(f"nmax: {printable(message)}", file=sys.stderr, flush=True)
    if status == 2 and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)  # JAX's own exit would wait minutes for the other hosts.
    sys.exit(status)
