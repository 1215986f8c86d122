"""Converts every error to an RFC 9457 problem details response."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from recibo_contracts import errors
from recibo_contracts.auth_messages import Denial
from recibo_contracts.http import Problem
from recibo_platform.engine.executions.execution_service import Overloaded

PROBLEM_MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.LimitExceeded: 413,
    errors.InvalidPayload: 422,
    Overloaded: 429,
    errors.Unavailable: 503,
}


class HandlerDenial(errors.Forbidden):
    """One of the project's `Auth` handlers has rejected the request, with a status of its choice."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial.detail)
        self.status = denial.status if denial.status in HTTPStatus else 403
        self._headers = denial.headers

    def build_response(self) -> Response:
        return build_problem_response(self.status, str(self), self._headers)


def build_problem_response(
    status: int, detail: str, headers: dict[str, str] | None = None, members: errors.ProblemMembers | None = None
) -> Response:
    if status in (429, 503):
        headers = {"Retry-After": "1"} | (headers or {})
    body = Problem.model_validate(
        {
            "type": "about:blank",
            "title": HTTPStatus(status).phrase,
            "status": status,
            "detail": errors.sanitize_text(detail),
            **(members or {}),
        }
    )
    return Response(body.model_dump_json(exclude_unset=True), status, headers, PROBLEM_MEDIA_TYPE)


def get_http_status(error: Exception) -> int:
    if isinstance(error, HandlerDenial):
        return error.status
    return next((status for error_type, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)), 500)


def install_error_handlers(app: FastAPI) -> None:
    async def handle_domain_error(_: Request, error: Any) -> Response:
        return build_problem_response(get_http_status(error), str(error), members=error.get_problem_members())

    async def handle_denial(_: Request, error: Any) -> Response:
        response: Response = error.build_response()
        return response

    async def handle_validation_error(_: Request, error: Any) -> Response:
        return build_problem_response(422, "; ".join(_format_validation_error(item) for item in error.errors()[:10]))

    async def handle_http_exception(_: Request, error: Any) -> Response:
        if isinstance(cause := error.__cause__, ValueError):  # For example, invalid UTF-8 or a very long number.
            return build_problem_response(422, f"The body can't be read as JSON: {str(cause).partition(';')[0]}")
        return build_problem_response(error.status_code, error.detail, error.headers)

    async def handle_disconnect(_: Request, _error: Exception) -> Response:
        return build_problem_response(400, "The connection closed before the body was complete.")

    async def handle_unexpected_error(_: Request, _error: Exception) -> Response:
        return build_problem_response(500, "The API failed. Its log has the cause.")

    for error_type in _STATUS_BY_ERROR_TYPE:
        app.add_exception_handler(error_type, handle_domain_error)
    app.add_exception_handler(HandlerDenial, handle_denial)
    app.add_exception_handler(RequestValidationError, handle_validation_error)
    app.add_exception_handler(HTTPException, handle_http_exception)
    app.add_exception_handler(ClientDisconnect, handle_disconnect)
    app.add_exception_handler(Exception, handle_unexpected_error)


def _format_validation_error(item: Any) -> str:
    if item["type"] == "json_invalid":
        return f"The body is not JSON: {item['ctx']['error']} at character {item['loc'][1]}"
    return errors.prefix_with_path(item["loc"], item["msg"])
