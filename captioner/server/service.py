"""The routes that caption photos."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from fastapi import FastAPI, Query, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from captioner.errors import CaptionerError, UnmetDemands, UsageError
from captioner.inference.results import Caption
from captioner.outputs.records import RowFormat
from captioner.photos.loading import describe
from captioner.photos.regions import as_region
from captioner.prefetch import attempt
from captioner.server.batching import Batcher
from captioner.server.forms import serve_word_forms
from captioner.server.refusals import explain_refusals
from captioner.server.schema import ANSWERS, BODY, UNNAMED, Call, Health
from captioner.server.uploads import MAX_BYTES, Intake, Upload, is_form, too_large
from captioner.visual.entries import photo_entry
from captioner.visual.page import live_page
from captioner.words.template import Template

if TYPE_CHECKING:
    from captioner.inference.captioning import Captioner

SEARCH = {"top", "beam_size", "length_penalty", "location"}
MANNER = {"style", "neutral"}
STEERING = {"prefix", "include", "exclude", "min_words", "max_words", "region", "read_text"}

Outcome = Caption | CaptionerError
Render = Callable[[str, Caption], str]  # from a photo's name and its caption to JSON


class _Row(NamedTuple):
    status: int
    json: str


def application(
    models: Mapping[str, "Captioner"], hosts: Sequence[str], version: str = "unknown"
) -> FastAPI:
    """`hosts` are the names that it answers to, so that no other site can pose as this one."""
    # FastAPI's documentation pages load scripts from the internet.
    app = FastAPI(title="captioner", version=version, docs_url=None, redoc_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    page = live_page({name: model.styles for name, model in models.items()}, MAX_BYTES)
    intake, batcher = Intake(), Batcher[Outcome, _Row]()

    async def row(work: _Work, upload: Upload, name: str, render: Render) -> _Row:
        if len(upload.photo) > MAX_BYTES:
            return _failed(name, too_large(MAX_BYTES))
        finish = partial(_rendered, render, name)
        return await asyncio.wrap_future(batcher.submit(work, upload.photo, finish))

    async def answer(request: Request, call: Call, render: Render) -> Response:
        async with intake.received(request) as uploads:
            work = _work(models, call)
            framed = partial(_templated, render, Template.of(call.template))
            pending = (row(work, upload, upload.name or call.name, framed) for upload in uploads)
            rows = await _unless_abandoned(request, pending)
        status, text = rows[0]
        if is_form(request):  # a bad photo gets its error row, and the others their captions
            status, text = 200, "[" + ",\n".join(row.json.rstrip() for row in rows) + "]\n"
        return Response(text, status, media_type="application/json")

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """Answers at once, however busy the models are."""
        return Health(version=version, checkpoints=[*models], requests=intake.requests)

    @app.post(
        "/caption", operation_id="caption", responses=ANSWERS, openapi_extra={"requestBody": BODY}
    )
    async def caption(request: Request, call: Annotated[Call, Query()]) -> Response:
        """Caption photos. Each row is what `captioner caption --json` prints."""
        row_format = RowFormat(call.top, call.maps, call.sentence, call.keywords)
        return await answer(request, call, row_format.json)

    @app.post("/entry", include_in_schema=False)
    async def entry(request: Request, call: Annotated[Call, Query()]) -> Response:
        """For the page, with the photo as the model saw it: a browser cannot show every format."""

        def render(name: str, result: Caption) -> str:
            shown = photo_entry(name, result.image, result, text=call.text, sentence=call.sentence)
            return json.dumps(shown)

        return await answer(request, call, render)

    serve_word_forms(app)
    explain_refusals(app, _refusal)
    return app


@dataclass(frozen=True)
class _Work:
    """All that decides a caption, but for the photo."""

    model: "Captioner"
    text: str | None
    options: dict[str, Any]

    def __call__(self, photos: Sequence[bytes]) -> Iterable[Outcome]:
        if self.text is None:
            return self.model.caption_many(photos, **self.options)
        how = {name: self.options[name] for name in self.options.keys() & {"location", *MANNER}}
        explain = partial(self.model.explain, text=self.text, **how)
        return (attempt(explain, photo) for photo in photos)


def _work(models: Mapping[str, "Captioner"], call: Call) -> _Work:
    name = call.checkpoint or next(iter(models))
    if name not in models:
        raise HTTPException(404, f"no checkpoint {name} is loaded, only {', '.join(models)}")
    options = call.model_dump(include=SEARCH | MANNER | STEERING, exclude_defaults=True)
    if call.text is not None and (idle := sorted(options.keys() & {"top", *STEERING})):
        raise UsageError(f"text follows one caption, so takes no {' or '.join(idle)}")
    if call.region is not None:
        options["region"] = as_region(call.region)
    return _Work(models[name], call.text, options)


def _templated(render: Render, template: Template | None, name: str, result: Caption) -> str:
    """From the root, as `{folder}` must not give away the folder that the server runs in."""
    return render(name, result.templated(template, f"/{name}"))


def _rendered(render: Render, name: str, outcome: Outcome) -> _Row:
    """The batcher calls this in the models' thread, as it must: grounding runs the model."""
    if isinstance(outcome, UsageError) and not isinstance(outcome, UnmetDemands):
        raise outcome
    if isinstance(outcome, CaptionerError):
        status = 400 if isinstance(outcome, UnmetDemands) else 422
        return _failed(name, str(outcome).removeprefix(f"{describe(b'')}: "), status)
    return _Row(200, render(name, outcome))


def _failed(name: str, reason: str, status: int = 422) -> _Row:
    return _Row(status, json.dumps(_error_row(name, reason)) + "\n")


async def _unless_abandoned(request: Request, rows: Iterable[Awaitable[_Row]]) -> list[_Row]:
    """All the rows. A client that hangs up takes its photos out of the queue."""

    async def together() -> list[_Row]:
        return await asyncio.gather(*rows)

    task = asyncio.create_task(together())
    # A disconnection is the only message that can follow a whole body.
    hung_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(408, "the client has left")
        return task.result()
    finally:
        task.cancel()
        hung_up.cancel()


def _refusal(request: Request, reason: str) -> dict[str, str]:
    return _error_row(request.query_params.get("name", UNNAMED), reason)


def _error_row(name: str, reason: str) -> dict[str, str]:
    """As `--json` prints it."""
    return {"image": name, "error": f"{name}: {reason}"}
