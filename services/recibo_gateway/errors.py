"""The error response that the gateway sends to a caller."""

from pydantic_core import to_json

from recibo_contracts.errors import Unavailable, sanitize_text
from recibo_contracts.model_tokens import GatewayErrorCategory, add_error_marker
from recibo_gateway.providers.errors import EngineError, InvalidRequestError

_HTTP_STATUS_BY_CATEGORY: dict[GatewayErrorCategory, int] = {
    "model_rejected": 400,
    "budget_exceeded": 402,
    "model_forbidden": 403,
    "model_auth": 424,
    "model_unavailable": 503,
}


class GatewayError(Exception):
    def __init__(
        self,
        category: GatewayErrorCategory,
        message: str,
        status: int | None = None,
        *,
        code: str | None = None,
        param: str | None = None,
    ) -> None:
        self.category: GatewayErrorCategory = category
        self.message = sanitize_text(message[:1200])
        self.status = status or _HTTP_STATUS_BY_CATEGORY[category]
        self.code = code or category
        self.param = param
        super().__init__(self.message)

    def encode_body(self) -> bytes:
        """Return the error in OpenAI's format."""
        return to_json({"error": self._build_fields()})

    def encode_frame(self, operation: str | None) -> bytes:
        """Return the last frame of a stream that failed."""
        if operation != "responses":
            return b"data: %b\n\n" % self.encode_body()
        # The event type has top-level fields, but OpenAI's client raises an exception only for an `error` field.
        fields = self._build_fields()
        return b"event: error\ndata: %b\n\n" % to_json(fields | {"type": "error", "error": fields})

    def _build_fields(self) -> dict[str, str | None]:
        message = add_error_marker(self.category, self.message)
        return {"message": message, "type": "recibo", "code": self.code, "param": self.param}

    @classmethod
    def from_engine_error(cls, failure: EngineError, message: str) -> GatewayError:
        """Return an error with `message`, and with the category, `code` and `param` of `failure`."""
        status = 404 if failure.status == 404 else None
        return cls(failure.category, message, status, code=failure.code, param=failure.param)

    @classmethod
    def from_exception(cls, error: BaseException) -> GatewayError:
        if isinstance(error, GatewayError):
            return error
        if isinstance(error, InvalidRequestError):
            return cls("model_rejected", str(error))
        if isinstance(error, Unavailable):
            return cls("model_unavailable", f"The gateway cannot validate the request. {error}")
        if isinstance(error, Exception):
            return cls("model_unavailable", "The gateway had an internal error. See its log for the cause.", 500)
        return cls("model_unavailable", "The gateway was stopped.")


def build_missing_response_error(response_id: str) -> GatewayError:
    """The message starts as OpenAI's does, because Agno then repeats the request with the whole history."""
    message = f"Previous response with id '{response_id}' not found. Send the earlier items in `input`."
    return GatewayError("model_rejected", message, code="previous_response_not_found", param="previous_response_id")


def build_missing_item_error(item_id: str) -> GatewayError:
    message = f"Item with id '{item_id}' not found. Send the item instead of a reference to it."
    return GatewayError("model_rejected", message, 404, param="input")
