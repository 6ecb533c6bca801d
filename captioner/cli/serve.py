"""Caption photos in the browser or over HTTP, or review the captions of a CSV file."""

import argparse
import ipaddress
import logging
import secrets
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from captioner import __version__
from captioner.cli import options
from captioner.errors import CaptionerError, cause, refuse
from captioner.formats.paths import DEFAULT

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--checkpoint",
        nargs="+",
        action="extend",
        metavar="NAME_OR_PATH",
        help="best (default), soft, hard, a file, or a run's folder; several go side by side",
    )
    add("--review", type=Path, metavar="FILE.csv", help="review what `caption --output` wrote")
    add("--images", type=Path, metavar="DIR", help="where its photos are, if they are not found")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine alone")
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    options.add_fast(parser)
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    model_flags = args.checkpoint or args.fast is not None or args.encoder_weights
    rules = (
        (not 0 <= args.port <= 65535, f"--port must be from 0 to 65535, not {args.port}"),
        (args.images and not args.review, "--images goes with --review FILE.csv"),
        (args.review and args.review.suffix.lower() != ".csv", "--review takes a .csv file"),
        (args.review and model_flags, "--review loads no model, so takes no flags for one"),
    )
    refuse(rules)
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        needs = "serve needs FastAPI, uvicorn and python-multipart"
        raise CaptionerError(f'{needs}: pip install ".[serve]" in the clone')
    (_review if args.review else _caption)(args)
    return 0


def _caption(args: argparse.Namespace) -> None:
    with _listen(args.host, args.port) as listener:  # first, as loading the models is slow
        from captioner.inference.captioning import Captioner
        from captioner.server.service import application

        models = {
            name: Captioner.load(name, **options.hardware(args))
            for name in dict.fromkeys(args.checkpoint or [DEFAULT])
        }
        if "*" in (hosts := _hosts(listener, args.host)):
            log.warning("there is no login: whoever can reach %s can use the models", args.host)
        _serve(application(models, hosts, __version__), listener)


def _review(args: argparse.Namespace) -> None:
    from captioner.server.review.progress import Review
    from captioner.server.review.routes import application

    with (
        Review.claimed(args.review, args.images) as review,
        _listen(args.host, args.port) as listener,
    ):
        hosts, key = _hosts(listener, args.host), secrets.token_urlsafe(16)
        page = f"/?key={key}" if "*" in hosts else ""
        try:
            _serve(application(review, hosts, key), listener, page)
        finally:
            if accepted := len(review.accepted):
                log.info("%s has the accepted captions, %d in all", review.result.path, accepted)
                log.info("to put them in a photo library: %s", review.delivery())


def _serve(app: "FastAPI", listener: socket.socket, page: str = "") -> None:
    import uvicorn

    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5)
    log.info("open http://%s:%d%s (Ctrl-C stops)", _host(listener), listener.getsockname()[1], page)
    uvicorn.Server(config).run([listener])


def _host(listener: socket.socket) -> str:
    address = listener.getsockname()[0]
    return f"[{address}]" if ":" in address else address


def _hosts(listener: socket.socket, asked_for: str) -> list[str]:
    """The names to answer to. On a network, we cannot know what the machine is called."""
    private = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    return [_host(listener), "localhost", asked_for] if private else ["*"]


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = cause(error).partition(" (while")[0]  # what follows repeats the address
        raise CaptionerError(f"{host}:{port}: cannot listen there ({reason})") from None
