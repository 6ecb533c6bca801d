"""Errors as the statuses and lines that a client gets."""

import json
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from captioner.errors import CaptionerError, UsageError


def explain_refusals(app: FastAPI, body: Callable[[Request, str], object]) -> None:
    """`body` makes the answer's JSON from the request and the reason."""

    async def refusal(request: Request, error: Exception) -> Response:
        status, reason, headers = 400, str(error), None
        if isinstance(error, HTTPException):
            status, reason, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, RequestValidationError):
            reason = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        elif not isinstance(error, UsageError):
            status = 422
        text = json.dumps(body(request, reason)) + "\n"
        return Response(text, status, headers, "application/json")

    for kind in (HTTPException, RequestValidationError, CaptionerError):
        app.add_exception_handler(kind, refusal)
