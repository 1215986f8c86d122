"""Provides `ctx.model`, an attempt's address and credentials for the model gateway."""

from contextlib import suppress
from typing import Any

from recibo.handlers import EngineModel, Model
from recibo_contracts import messages
from recibo_contracts.config.workspace import WorkerEntry, Workspace
from recibo_contracts.errors import UsageError
from recibo_contracts.model_tokens import compute_model_token
from recibo_platform.observability.tracing import TraceContext

EXAMPLE_ENGINE = "engines: {main: {provider: openai, model: gpt-5-mini}}"
_OUTAGE_RETRY_DELAYS_SECONDS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 5)
"""The delays before the retries of a call that cannot reach the gateway. These retries do not count as attempts.

There are fewer delays than the number of waits that a receipt retains.
"""
_CONNECTION_ERROR_NAMES = {"NetworkError", "RemoteProtocolError", "ConnectTimeout"}
"""httpx's exception classes, matched by name because a framework may use a fork of httpx."""


class ModelNotConfigured(UsageError):
    """No attempt can succeed until the workspace or the settings change."""


class WorkerModelAccess:
    def __init__(self, workspace: Workspace, worker: str, gateway_url: str | None) -> None:
        engines = {name: workspace.engines[name] for name in workspace.list_allowed_engines(worker)}
        self._engines = {
            name: EngineModel(engine.provider, engine.model, engine.base_url and engine.base_url.rstrip("/"))
            for name, engine in engines.items()
        }
        self._entry = workspace.workers.get(worker) or WorkerEntry.model_construct()
        self._gateway_url = gateway_url
        self._configuration_error = None
        if not workspace.engines:
            self._configuration_error = (
                f"'{worker}' needs a model, and recibo.yaml has no engine. Add one, as in `{EXAMPLE_ENGINE}`."
            )
        elif not self._engines:
            self._configuration_error = (
                f"'{worker}' needs a model, and its `engines` and `data` in recibo.yaml allow it none."
            )
        elif not gateway_url:
            self._configuration_error = f"'{worker}' needs a model, and RECIBO_GATEWAY_URL is not set for its worker."

    def get_model(self, grant: messages.Grant, span: TraceContext | None) -> Model:
        """Return the gateway settings for the attempt `grant`. Raise `ModelNotConfigured` if no model is available."""
        if self._configuration_error or not self._gateway_url:
            raise ModelNotConfigured(self._configuration_error)
        return self._build_model(
            base_url=f"{self._gateway_url.rstrip('/')}/v1",
            api_key=compute_model_token(grant.call, grant.token),
            name=next(iter(self._engines)),
            headers={"traceparent": span.traceparent} if span else {},
        )

    def _build_model(self, base_url: str, api_key: str, name: str, headers: dict[str, str]) -> Model:
        entry = self._entry
        return Model(base_url, api_key, name, headers, self._engines, entry.replace_models, entry.allow_direct_requests)

    def build_outage_report(self, grant: messages.Grant, error: BaseException) -> dict[str, Any] | None:
        """Return report fields that defer the call without counting an attempt.

        Return None if `error` is not a failed connection to the gateway, or if the call has used all of its waits.
        """
        if (
            not self._gateway_url
            or grant.deferral_count >= len(_OUTAGE_RETRY_DELAYS_SECONDS)
            or not _is_gateway_connection_error(self._gateway_url, error)
        ):
            return None
        delay_seconds, message = (
            _OUTAGE_RETRY_DELAYS_SECONDS[grant.deferral_count],
            "The model gateway did not respond. The call will be retried.",
        )
        return {
            "outcome": "deferred",
            "category": "model_unavailable",
            "message": message,
            "retry_after": delay_seconds,
        }


def _is_gateway_connection_error(gateway_url: str, error: Any) -> bool:
    for _ in range(16):
        if _CONNECTION_ERROR_NAMES & {error_type.__name__ for error_type in type(error).__mro__}:
            # The exception may have no associated request.
            with suppress(AttributeError, RuntimeError):
                return str(error.request.url).startswith(f"{gateway_url.rstrip('/')}/v1/")
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else getattr(error, "__cause__", None)
    return False
