"""Converts every exception to an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cnasv.errors import ServiceError
from cnasv.failures import DISK_FULL, classify_error
from cnasv.infra.outages import is_outage
from cnasv.schemas import Problem
from nas_core.core.errors import InputError

MEDIA_TYPE = "application/problem+json"


def make_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    """Return a problem document with `status` and the message `detail`."""
    # A lone surrogate from the request cannot be encoded as UTF-8.
    text = detail.encode(errors="backslashreplace").decode()
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=text)
    return JSONResponse(document.model_dump(), status, headers, MEDIA_TYPE)


def handle_error(request: Request, error: Exception) -> JSONResponse:
    """Return the response for `error`. An unexpected error's text is not revealed."""
    match error:
        case ServiceError(status=401):
            return make_problem_response(401, str(error), {"WWW-Authenticate": "Bearer"})
        case ServiceError(status=408):
            return make_problem_response(408, str(error), {"Connection": "close"})
        case ServiceError():
            return make_problem_response(error.status, str(error))
        case InputError():
            return make_problem_response(422, str(error))
        case RequestValidationError():
            return make_problem_response(
                422, " ".join(_describe_validation_error(entry) for entry in error.errors()[:5])
            )
        case HTTPException():
            return make_problem_response(error.status_code, error.detail, error.headers)
        case ClientDisconnect():
            return make_problem_response(
                400, "The connection closed before the request was complete."
            )
        case _ if classify_error(error) == DISK_FULL:
            return make_problem_response(507, "The service's disk is full.")
        case _ if is_outage(error):
            return make_problem_response(
                503, "The database or the store cannot be reached. Try again shortly."
            )
    return make_problem_response(500, "Internal error in the gateway. See its log for details.")


def install_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to every exception with a problem document."""
    error_types = ServiceError, InputError, RequestValidationError, HTTPException, ClientDisconnect
    for error_type in (*error_types, Exception):
        app.add_exception_handler(error_type, handle_error)


def _describe_validation_error(entry: dict[str, Any]) -> str:
    location = ".".join(str(part) for part in entry["loc"][1:]) or entry["loc"][0]
    if isinstance(cause := entry.get("ctx", {}).get("error"), InputError):
        return str(cause)
    if entry["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"Unknown option {location!r:.80}."
    if isinstance(entry.get("input"), bytes):  # `curl -d` sends a form's content type by default.
        return "Send the body as JSON, with the header Content-Type: application/json."
    if entry["type"] == "json_invalid":
        return f"The body is not valid JSON, at character {location}."
    return f"{location}: {entry['msg']}."
