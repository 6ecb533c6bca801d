"""The `captioner` command. Commands import torch only once they run, so `--help` is instant."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from captioner import __version__
from captioner.cli import (
    add_words,
    alt_text,
    cache,
    caption,
    compare,
    evaluate,
    export,
    fetch,
    inspect,
    learn_verdicts,
    serve,
    train,
    translate,
)
from captioner.cli.console import Parser, start_logging
from captioner.errors import CaptionerError, UsageError, cause

COMMANDS = {
    "caption": caption,
    "alt-text": alt_text,
    "train": train,
    "evaluate": evaluate,
    "compare": compare,
    "translate": translate,
    "inspect": inspect,
    "fetch": fetch,
    "serve": serve,
    "add-words": add_words,
    "learn-verdicts": learn_verdicts,
    "export": export,
    "cache": cache,
}

log = logging.getLogger("captioner")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 when all went well, 1 when some input failed, 2 for a wrong call."""
    start_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops as cleanly as Ctrl-C
    try:
        args = _parser().parse_args(argv)
        status: int = COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return status
    except CaptionerError as error:
        log.error("%s", error)
        return 2 if isinstance(error, UsageError) else 1
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "torchvision"):
            raise
        log.error("this needs %s; only an exported .onnx file captions without it", error.name)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # a full disk behind `>`, a folder that may not be read, and the like
        log.error("%s: %s", error.filename or "output", cause(error))
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="captioner", description="Caption photos, and see where the model looked.")
    parser.add_argument("--version", action="version", version=f"captioner {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser
