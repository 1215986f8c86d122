"""Lets web pages on the configured origins call the API."""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from recibo.langchain._project_config import PROJECT_CONFIG_FILE, CorsConfig, LangGraphProject
from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import Settings

EXPOSED_HEADERS = (
    "Content-Location",
    "Location",
    "Retry-After",
    "WWW-Authenticate",
    "X-Pagination-Next",
    "X-Pagination-Total",
)
"""The clients read a run's id, the URL at which to reconnect, and the next page from these."""


class CorsPolicy:
    """The CORS options of langgraph.json, whose origins RECIBO_CORS_ORIGINS replaces."""

    def __init__(self, settings: Settings, project: LangGraphProject | None) -> None:
        config = project.http.cors if project else CorsConfig()
        if settings.cors_origins:
            origins = [origin.strip() for origin in settings.cors_origins.split(",") if origin.strip()]
            config = config.model_copy(update={"allow_origins": origins, "allow_origin_regex": None})
        self._config = config
        self._origins = [origin.rstrip("/") for origin in config.allow_origins]
        try:
            self._origin_pattern = re.compile(config.allow_origin_regex) if config.allow_origin_regex else None
        except re.PatternError as error:
            raise SetupError(f"{PROJECT_CONFIG_FILE}: `http.cors.allow_origin_regex` is not valid: {error}.") from None

    def is_allowed_origin(self, origin: str) -> bool:
        if "*" in self._origins or origin in self._origins:
            return True
        return bool(self._origin_pattern and self._origin_pattern.fullmatch(origin))

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        """Return `app` with the CORS middleware, or unchanged if no origin is allowed."""
        if not (self._origins or self._origin_pattern):
            return app
        config = self._config
        return CORSMiddleware(
            app,
            allow_origins=self._origins,
            allow_origin_regex=config.allow_origin_regex,
            allow_methods=config.allow_methods,
            allow_headers=config.allow_headers,
            allow_credentials=config.allow_credentials,
            expose_headers=[*EXPOSED_HEADERS, *config.expose_headers],
            max_age=config.max_age,
        )
