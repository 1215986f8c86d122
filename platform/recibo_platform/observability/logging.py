"""Structured logging to standard error, for both Recibo and third-party libraries."""

import logging
import sys
from collections.abc import Iterable
from typing import Any, cast

import structlog

from recibo_contracts.redaction import redact_secrets
from recibo_platform.config.settings import Settings


def _format_exception(
    logger: structlog.typing.WrappedLogger, method: str, event: structlog.typing.EventDict
) -> structlog.typing.EventDict:
    """Replace `exc_info` with a plain traceback, so that no later processor can read the frames' local variables."""
    event = structlog.processors.format_exc_info(logger, method, event)
    if method == "exception":  # Without the key, `structlog.dev.set_exc_info` would add the exception again.
        event["exc_info"] = False
    return event


def _create_bound_logger(
    logger: structlog.typing.WrappedLogger, processors: Iterable[structlog.typing.Processor], context: dict[str, Any]
) -> Any:
    """Use the current configuration, which may be the application's own, with `_format_exception` in front."""
    wrapper_class = structlog.get_config()["wrapper_class"]
    return wrapper_class(logger, processors=[_format_exception, *processors], context=context)


def _create_text_renderer() -> structlog.typing.Processor:
    """Create a renderer that quotes values, so that user-supplied text cannot inject a log line."""
    return structlog.dev.ConsoleRenderer(
        colors=False, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )


def _redact_line(_logger: structlog.typing.WrappedLogger, _method: str, line: Any) -> str:
    return redact_secrets(str(line))


log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    None, wrapper_class=cast(Any, _create_bound_logger), logger_factory_args=("recibo",)
)
# The default structlog configuration prints local variables and writes to standard output, which would corrupt a
# command's JSON output.
if not structlog.is_configured():
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _create_text_renderer(),
            _redact_line,
        ],
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def configure_logging(settings: Settings, service: str) -> None:
    """Route structlog, `logging` and warnings to standard error, with secrets redacted and a `service` field."""
    shared_processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        lambda _logger, _method, event: {**event, "service": service},
        structlog.processors.format_exc_info,
    ]
    renderer = structlog.processors.JSONRenderer() if settings.log_format == "json" else _create_text_renderer()

    def render_event(logger: structlog.typing.WrappedLogger, method: str, event: structlog.typing.EventDict) -> str:
        return redact_secrets(str(renderer(logger, method, event)))

    structlog.configure(
        processors=[*shared_processors, render_event],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render_event, foreign_pre_chain=shared_processors)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Otherwise `logging` prints a record that fails to render without redaction.
    logging.raiseExceptions = False
    # Each periodic task already logs a PostgreSQL outage once.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
