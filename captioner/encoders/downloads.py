"""Fetching an encoder's files once, and saying why when that fails."""

import errno
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError

import huggingface_hub as hub
import torch
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from torch import Tensor

from captioner.errors import CaptionerError, cause

log = logging.getLogger(__name__)

T = TypeVar("T")

HUB_WEIGHTS = "model.safetensors"
ANNOUNCEMENT = "%s: downloading %.0f MB of weights, once"
BUSY = (408, 429, 500, 502, 503, 504)  # HTTP statuses that pass
PAUSES = (1, 2, 4, 8)  # seconds, unless the server asks for longer
LONGEST_PAUSE = 60
HUB_WINDOW = 300  # seconds, over which Hugging Face counts a client's requests
FULL = (errno.ENOSPC, errno.EDQUOT)


def hub_file(name: str, repository: str, revision: str, file: str = HUB_WEIGHTS) -> Path:
    """From the cache, which asks no server and so works offline, or else from Hugging Face."""

    def fetch() -> Path:
        if cached := cached_file(repository, revision, file):
            return cached
        try:  # with no network this fails at once, where the download would retry for long
            about = hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, revision=revision))
        except Exception:  # a copy of `main` may serve: a checkpoint checks the weights' hash
            if cached := cached_file(repository, "main", file):
                return cached
            raise
        if file == HUB_WEIGHTS:
            log.info(ANNOUNCEMENT, name, (about.size or 0) / 1e6)
        return Path(hub.hf_hub_download(repository, file, revision=revision))

    return fetched(fetch, name, public_url(repository, revision, file), "HF_HUB_CACHE")


def cached_file(repository: str, revision: str, file: str = HUB_WEIGHTS) -> Path | None:
    path = hub.try_to_load_from_cache(repository, file, revision=revision)
    return Path(path) if isinstance(path, str) else None


def public_url(repository: str, revision: str, file: str = HUB_WEIGHTS) -> str:
    return f"https://huggingface.co/{repository}/resolve/{revision}/{file}"


def torch_hub_weights(name: str, url: str) -> Mapping[str, Tensor]:
    def fetch() -> Mapping[str, Tensor]:
        return torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)

    return fetched(fetch, name, url, "TORCH_HOME")


def fetched(fetch: Callable[[], T], name: str, url: str, cache_variable: str) -> T:
    """Call `fetch` again while the server is busy, and turn any other failure into one line.

    torch.hub never asks twice, and the hub's client gives up a transfer after a 503. Its patience
    with a first request would cost a user who has no network 23 seconds, and has no upper limit.
    """
    pauses = list(PAUSES)
    while True:
        try:
            return fetch()
        except CaptionerError:
            raise
        except Exception as error:  # each HTTP client has its own family of errors
            status, headers = _answer(error)
            if status not in BUSY or not pauses:
                raise CaptionerError(_failure(error, status, name, url, cache_variable)) from error
        pause = max(pauses.pop(0), _asked_pause(headers))
        log.info("%s: the server is busy (HTTP %d); trying again in %d s", name, status, pause)
        time.sleep(pause)


def _asked_pause(headers: Any) -> int:
    """Hugging Face sends `RateLimit` with every answer, so it counts once no request is left."""
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return min(limit.reset_in_seconds, HUB_WINDOW)
    asked = headers.get("Retry-After", "")
    return min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0


def _first_cause(error: BaseException) -> str:
    """Such as a certificate or a proxy, which the libraries wrap in advice of their own."""
    inner = error.reason if isinstance(error, URLError) else error.__cause__
    return _first_cause(inner) if isinstance(inner, BaseException) else cause(error)


def _answer(error: BaseException | None) -> tuple[int, Any]:
    """The HTTP status and headers behind an error. The status is 0 if no server answered."""
    if error is None:
        return 0, {}
    if isinstance(error, HTTPError):
        return error.code, error.headers
    if (response := getattr(error, "response", None)) is not None:
        return response.status_code, response.headers
    return _answer(error.__cause__)


def _failure(error: Exception, status: int, name: str, url: str, cache_variable: str) -> str:
    is_weights = url.endswith((".safetensors", ".pth"))
    what = f"{name}'s {'weights' if is_weights else 'settings'}"
    if status in BUSY:
        reason = f"the server is busy (HTTP {status}); run this again later"
    elif status:
        reason = f"the server answered HTTP {status}; check the name, and log in if it is private"
    elif isinstance(error, OSError) and (error.filename or error.errno in FULL):
        return (
            f"{error.filename or 'the cache'}: cannot keep {what} there ({cause(error)}); "
            f"set {cache_variable} to a folder that can be written"
        )
    else:
        reason = f"{_first_cause(error).rstrip('.')}; mend that or go online and run this again"
    failure = f"{what} are not cached and could not be downloaded: {reason}"
    if is_weights:
        return f"{failure}, or fetch {url} elsewhere and pass it as --encoder-weights FILE"
    return f"{failure} ({url})"
