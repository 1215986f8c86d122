"""The errors that request parsing and the provider clients raise."""

import contextlib
import copy
from collections.abc import Iterator

from recibo_contracts.errors import describe_error
from recibo_contracts.model_tokens import GatewayErrorCategory


class InvalidRequestError(Exception):
    """The request body is malformed, or has a parameter that callers may not set."""


class EngineError(Exception):
    """One engine failed to serve a request. A fallback engine may still succeed."""

    def __init__(
        self,
        reason: str,
        category: GatewayErrorCategory = "model_unavailable",
        *,
        retry_after: float | None = None,
        billed: bool = False,
        transient: bool = False,
        status: int | None = None,
        code: str | None = None,
        param: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.category: GatewayErrorCategory = category
        self.retry_after = retry_after
        """The minimum number of seconds before the engine's next request, if one is known."""
        self.billed = billed
        """Whether the provider may have charged for the request despite the failure."""
        self.transient = transient
        """Whether the same request may succeed if it is sent again."""
        self.status = status
        """The provider's HTTP status, if it rejected the request."""
        self.code = code
        self.param = param
        """`code` and `param` are the fields of the provider's error, from which some clients recover."""

    @property
    def is_invalid_request(self) -> bool:
        """Whether the request caused the failure. A 404 is caused by the engine's `model` or `base_url`."""
        return self.category == "model_rejected" and self.status != 404

    def copy_with_reason(self, reason: str) -> EngineError:
        error = copy.copy(self)
        error.reason, error.args = reason, (reason,)
        return error


@contextlib.contextmanager
def translating_request() -> Iterator[None]:
    """Convert any exception in the block to a rejection, because only the provider validates most of a request."""
    try:
        yield
    except Exception as error:
        reason = f"the request cannot be translated for the provider: {describe_error(error)}"
        raise EngineError(reason, "model_rejected") from None
