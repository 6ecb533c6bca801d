"""The review page and the routes behind it. A photo is asked for by its row, never by a path."""

import asyncio
import io
import json
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException

from captioner.errors import CaptionerError
from captioner.formats.review import UNDECIDED, Decision
from captioner.photos.loading import load_photo
from captioner.server.forms import serve_word_forms
from captioner.server.refusals import explain_refusals
from captioner.server.review.progress import ConflictError, Review
from captioner.visual.entries import data_url
from captioner.visual.page import assemble
from captioner.words.splitting import one_line

PHOTO_PIXELS, THUMBNAIL_PIXELS = 1280, 160  # the longer side
HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}  # no other page may frame it

State = dict[str, Any]


class Change(Decision):
    shown: Decision | None = None  # the decision that the page had for this photo
    onward: int | None = None  # the row to show next, if the page lists only some


def application(review: Review, hosts: Sequence[str], key: str) -> FastAPI:
    """Every request but that for the page needs `key`, which another site's page cannot read.

    That holds only while `hosts` keeps such a site from posing as this one. So if they allow any
    name, the page needs the key too, in its address.
    """
    app = FastAPI(openapi_url=None)
    decoder = ThreadPoolExecutor(2)  # the photo on the screen, and the next
    list_decoder = ThreadPoolExecutor(1)  # apart, so that those two never wait for thumbnails

    @app.middleware("http")
    async def guard(request: Request, route: Callable[[Request], Awaitable[Response]]) -> Response:
        offered = request.headers.get("x-review-key", "")
        if request.url.path == "/":
            offered = request.query_params.get("key", "") if "*" in hosts else key
        if not secrets.compare_digest(offered.encode(), key.encode()):
            error = "this page is not the current review's; open the address that serve printed"
            return JSONResponse({"error": error}, 403, HEADERS)
        response = await route(request)
        response.headers.update(HEADERS)
        return response

    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)

    async def listed(index: int) -> int:
        if not 0 <= index < len(review.rows):
            raise HTTPException(404, f"there is no row {index}")
        return index

    # The routes that use `review` never yield, so its changes are made one at a time.

    @app.get("/")
    async def home() -> HTMLResponse:
        review.refresh()
        about = {"key": key, "file": review.path.name, "result": str(review.result.path)}
        about["deliver"] = review.delivery()
        return HTMLResponse(assemble("review", "'self'", about | {"state": _state(review)}))

    @app.post("/rows/{index}/visit")
    async def visit(index: Annotated[int, Depends(listed)]) -> State:
        review.go(index)
        return _state(review)

    @app.post("/rows/{index}/decision")
    async def decide(index: Annotated[int, Depends(listed)], change: Change) -> State:
        decision = Decision(caption=change.caption, rejected=change.rejected)
        onward = None if change.onward is None else await listed(change.onward)
        review.decide(index, decision, change.shown, onward)
        return _state(review) | {"decided": _summary(review, index)}

    @app.post("/undo")
    async def undo(turn: int | None = None) -> State:
        undone = review.undo(turn)
        return _state(review) | {"undone": undone.caption}

    @app.get("/rows")
    async def rows() -> JSONResponse:
        summaries = [_summary(review, index) for index in range(len(review.rows))]
        return JSONResponse({"turn": review.turn, "rows": summaries})

    @app.get("/rows/{index}/photo")
    async def photo(index: Annotated[int, Depends(listed)], small: bool = False) -> State:
        pool, pixels = (list_decoder, THUMBNAIL_PIXELS) if small else (decoder, PHOTO_PIXELS)
        decoding = pool.submit(_shown_photo, review.rows[index].photo, pixels)
        return {"photo": await asyncio.wrap_future(decoding)}

    @app.exception_handler(ConflictError)
    async def conflict(request: Request, error: ConflictError) -> Response:
        answer = {"conflict": str(error)} | _state(review)
        return Response(json.dumps(answer), 409, media_type="application/json")

    serve_word_forms(app)
    explain_refusals(app, lambda request, reason: {"error": reason})
    return app


def _state(review: Review) -> State:
    """All that the page shows, but for the photo. Its size does not grow with the file's."""
    index = review.place
    row = review.rows[index]._asdict()
    del row["photo"]
    notices, review.notices = review.notices, []
    return row | {
        "index": index,
        "decision": review.decision(index).model_dump(),
        "summary": _summary(review, index),
        "earlier": review.earlier(index),
        "rivals": review.rivals(index),
        "displaced": review.displaced(index),
        "notices": notices,
        "turn": review.turn,
        "disputed": len(review.disputed),
        "next": review.undecided_after(index),
        "total": len(review.rows),
        "accepted": len(review.accepted),
        "rejected": len(review.rejected),
        "canUndo": review.can_undo,
    }


def _summary(review: Review, index: int) -> State:
    """A row of the page's list, with the marks that it can be filtered by."""
    row, decision = review.rows[index], review.decision(index)
    proposed = row.captions[0] if row.captions else ""
    marks = {
        "undecided": decision == UNDECIDED,
        "accepted": decision.caption,
        "edited": decision.caption and decision.caption != one_line(proposed),
        "rejected": decision.rejected,
        "conflict": review.rivals(index),
    }
    return {
        "name": row.name,
        "text": decision.caption or proposed,
        "marks": [mark for mark, has in marks.items() if has],
    }


def _shown_photo(path: str, pixels: int) -> str:
    """Upright and without its metadata. A listed file that is no photo shows none of its bytes."""
    if not os.path.isfile(path):
        raise CaptionerError(f"{path}: no such photo")
    photo, file = load_photo(path, pixels), io.BytesIO()
    photo.thumbnail((pixels, pixels))
    photo.save(file, "JPEG", quality=85, comment="")
    return data_url("jpeg", file.getvalue())
