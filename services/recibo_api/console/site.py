"""Serves the console's files. They contain no data, so they are served before authentication."""

import json
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from recibo_contracts.ids import hash_parts
from recibo_platform.config.settings import Settings

STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}


class ConsoleMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        files = {
            file.relative_to(STATIC_DIRECTORY).as_posix(): file.read_bytes() for file in STATIC_DIRECTORY.rglob("*.*")
        }
        files["sign-in.json"] = json.dumps(_build_sign_in_config(settings)).encode()
        self._files = {
            "/" if name == "index.html" else f"/console/{name}": (body, media_type)
            for name, body in files.items()
            if (media_type := _MEDIA_TYPES.get(Path(name).suffix))
        }
        policy = _build_content_security_policy(settings)
        self._headers = {
            "Content-Security-Policy": policy,
            "X-Frame-Options": "DENY",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cache-Control": "no-cache",
            "ETag": f'"{hash_parts(policy, *(files[name] for name in sorted(files)))}"',
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        file = self._files.get(scope["path"])
        if file is None or scope["method"] not in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        if Headers(scope=scope).get("if-none-match") == self._headers["ETag"]:
            return await Response(None, 304, self._headers)(scope, receive, send)
        return await Response(file[0], 200, self._headers, file[1])(scope, receive, send)


def _build_sign_in_config(settings: Settings) -> dict[str, str | None] | None:
    if not (settings.oidc_issuer and settings.oidc_client_id):
        return None
    return {
        "issuer": settings.oidc_issuer,
        "client_id": settings.oidc_client_id,
        "audience": settings.oidc_audience,
        "scope": settings.oidc_scope,
    }


def _build_content_security_policy(settings: Settings) -> str:
    issuer = urlsplit(settings.oidc_issuer or "")
    origin = f" {issuer.scheme}://{issuer.netloc.rpartition('@')[2]}" if _build_sign_in_config(settings) else ""
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'{origin}; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
