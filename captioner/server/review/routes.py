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
from captioner.formats.review import Decision
from captioner.photos.loading import load_photo
from captioner.server.refusals import explain_refusals
from captioner.server.review.progress import ConflictError, Review
from captioner.visual.entries import data_url
from captioner.visual.page import assemble

PHOTO_PIXELS = 1280  # the longer side
HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}  # no other page may frame it

State = dict[str, Any]


class Change(Decision):
    shown: Decision | None = None  # the decision that the page had for this photo


def application(review: Review, hosts: Sequence[str], key: str) -> FastAPI:
    """Every request but that for the page needs `key`, which another site's page cannot read.

    That holds only while `hosts` keeps such a site from posing as this one. So if they allow any
    name, the page needs the key too, in its address.
    """
    app = FastAPI(openapi_url=None)
    decoder = ThreadPoolExecutor(2)  # the photo on the screen, and the next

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

    # The routes that use `review` never await, so its changes are made one at a time.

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
        review.decide(index, decision, change.shown)
        return _state(review)

    @app.post("/undo")
    async def undo(turn: int | None = None) -> State:
        review.undo(turn)
        return _state(review)

    @app.get("/rows/{index}/photo")
    async def photo(index: Annotated[int, Depends(listed)]) -> State:
        url = await asyncio.wrap_future(decoder.submit(_shown_photo, review.rows[index].photo))
        return {"photo": url}

    @app.exception_handler(ConflictError)
    async def conflict(request: Request, error: ConflictError) -> Response:
        answer = {"conflict": str(error)} | _state(review)
        return Response(json.dumps(answer), 409, media_type="application/json")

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


def _shown_photo(path: str) -> str:
    """Upright and without its metadata. A listed file that is no photo shows none of its bytes."""
    if not os.path.isfile(path):
        raise CaptionerError(f"{path}: no such photo")
    photo, file = load_photo(path, PHOTO_PIXELS), io.BytesIO()
    photo.thumbnail((PHOTO_PIXELS, PHOTO_PIXELS))
    photo.save(file, "JPEG", quality=85, comment="")
    return data_url("jpeg", file.getvalue())
