"""Taking in photos, as a request's whole body or as a form's files. They stay in memory."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

MAX_BYTES = 20_000_000  # of a photo
MAX_FORM_BYTES, MAX_FORM_PHOTOS = 100_000_000, 100
MAX_HELD_BYTES = 250_000_000  # of all the uploads in memory
MAX_QUEUE = 128  # requests that are waiting, arriving or being answered
UPLOAD_SECONDS = 60
STALL_SECONDS, STALL_BYTES = 3, 16_000  # so slow an upload gives way, if another needs its place

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client is told instead


class Upload(NamedTuple):
    name: str  # of its file, if it came in a form
    photo: bytes


@dataclass(eq=False)
class _Body:
    size: int  # at most
    held: int = 0
    chunks: deque[bytes] = field(default_factory=deque)
    clock: asyncio.Timeout | None = None  # only while it is the client that we wait for
    advanced: float = field(default_factory=time.monotonic)


class Intake:
    """Bounds the uploads in memory. One for which there is no room yet stays with its client.

    Only bytes that have arrived take room, so a client that stalls keeps little from the others.
    A body grows only while all the rest of it would fit, so there is always one that can finish.
    The limits of uvicorn and Starlette count connections or one body, not the bytes of them all.
    """

    def __init__(self) -> None:
        self._bodies: set[_Body] = set()
        self._waiting: list[_Body] = []  # for room, the oldest first
        self._changed = asyncio.Event()

    @property
    def requests(self) -> int:
        return len(self._bodies)

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[list[Upload]]:
        """The request's photos, which count against the bounds until the block ends."""
        limit = MAX_FORM_BYTES if is_form(request) else MAX_BYTES
        chunked = "transfer-encoding" in request.headers  # so its size is not known yet
        body = _Body(limit if chunked else int(request.headers.get("content-length", 0)))
        if body.size > limit or (self.requests >= MAX_QUEUE and not self._drop_stalled()):
            await self._receive(request, _Body(0))
            busy = HTTPException(503, "the server is busy; try again", {"Retry-After": "1"})
            raise HTTPException(413, too_large(limit)) if body.size > limit else busy
        self._bodies.add(body)
        try:
            if await self._receive(request, body) > limit:
                raise HTTPException(413, too_large(limit))
            if is_form(request):
                yield await _files(request, body.chunks)
            else:
                yield [_whole(body.chunks)]
        except asyncio.CancelledError:  # uvicorn would print a traceback for each request
            raise HTTPException(503, "the server is stopping") from None
        finally:
            self._bodies.remove(body)
            self._changed.set()

    async def _receive(self, request: Request, body: _Body) -> int:
        """Fill the body, and return the size of all that was sent.

        One that is too long is read to its end: a client cut off while sending never sees why.
        """
        size, stream = 0, request.stream()
        deadline = time.monotonic() + UPLOAD_SECONDS
        while chunk := await _next_chunk(stream, body, deadline):
            if (size + len(chunk)) // STALL_BYTES > size // STALL_BYTES:
                body.advanced = time.monotonic()
            if (size := size + len(chunk)) <= body.size:
                waited = await self._wait_for_room(body)
                deadline, body.advanced = deadline + waited, body.advanced + waited
                body.chunks.append(chunk)
                body.held = size
        return size

    async def _wait_for_room(self, body: _Body) -> float:
        """Returns the seconds that this took, which do not count against the client."""
        began = time.monotonic()
        self._waiting.append(body)
        try:
            while not self._has_room(body):
                self._drop_stalled()
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):  # by then, another may have stalled
                        await self._changed.wait()
        finally:
            self._waiting.remove(body)
            self._changed.set()
        return time.monotonic() - began

    def _has_room(self, body: _Body) -> bool:
        """Bodies begin in their order, so that small ones cannot keep a large one out."""
        fits = sum(other.held for other in self._bodies - {body}) + body.size <= MAX_HELD_BYTES
        return fits and (body.held > 0 or body is self._waiting[0])

    def _drop_stalled(self) -> bool:
        """Whether there were any."""
        since = time.monotonic() - STALL_SECONDS
        clocks = [body.clock for body in self._bodies if body.advanced < since]
        running = [clock for clock in clocks if clock and not clock.expired()]
        for clock in running:
            clock.reschedule(0)
        return bool(running)


async def _next_chunk(stream: AsyncIterator[bytes], body: _Body, deadline: float) -> bytes:
    """It is empty at the end."""
    try:
        async with asyncio.timeout(deadline - time.monotonic()) as body.clock:
            return await anext(stream, b"")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"stalled, or took over {UPLOAD_SECONDS} seconds") from None
    finally:
        body.clock = None


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def too_large(limit: int) -> str:
    return f"larger than the limit of {limit // 10**6} MB"


def _whole(chunks: deque[bytes]) -> Upload:
    photo = b"".join(chunks)
    chunks.clear()
    return Upload("", photo)


class _FormParser(MultiPartParser):
    """Starlette's parser. `request.form()` would put photos on the disk, and pass a cut form."""

    spool_max_size = MAX_FORM_BYTES  # a larger file would go to the disk
    ended = False

    def on_end(self) -> None:
        self.ended = True


async def _files(request: Request, chunks: deque[bytes]) -> list[Upload]:
    async def emptying() -> AsyncGenerator[bytes]:  # so that the form is not held twice
        while chunks:
            yield chunks.popleft()

    parser = _FormParser(request.headers, emptying(), max_files=MAX_FORM_PHOTOS + 1, max_fields=1)
    try:
        await parser.parse()
        fault = "" if parser.ended else "It is cut short."
    except MultiPartException as error:
        fault = error.message
    except FormParserError:  # which only a newer Starlette turns into its own error
        fault = "Its parts are not separated as its header says."
    uploads = []
    for name, file in parser.items:
        if isinstance(file, str):
            raise HTTPException(400, f"the field {name!r} is not a file; options go in the query")
        if not fault:
            uploads.append(Upload(file.filename or "", await file.read()))
        await file.close()
    if len(parser.items) > MAX_FORM_PHOTOS:
        raise HTTPException(413, f"more than the limit of {MAX_FORM_PHOTOS} photos")
    if fault:
        advice = "send files as curl -F does, or one photo as curl --data-binary does"
        raise HTTPException(415, f"not a readable form ({fault.rstrip('.')}); {advice}")
    if not uploads:
        raise HTTPException(422, "the form holds no photo")
    return uploads
