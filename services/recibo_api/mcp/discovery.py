"""OAuth discovery for MCP clients: the protected resource metadata of RFC 9728, which names the token issuer."""

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recibo_api.exposure.public_url import find_base_url
from recibo_platform.config.settings import Settings

MCP_PATH = "/v1/mcp"
METADATA_PATH = f"/.well-known/oauth-protected-resource{MCP_PATH}"


class McpDiscoveryMiddleware:
    """Serves the metadata before authentication, and adds its URL to the MCP route's 401 responses."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in (MCP_PATH, METADATA_PATH) or not (
            base_url := find_base_url(self._settings.public_url, Headers(scope=scope).get("host", ""))
        ):
            return await self._app(scope, receive, send)
        if scope["path"] == METADATA_PATH and scope["method"] == "GET":
            metadata = {
                "resource": f"{base_url}{MCP_PATH}",
                "authorization_servers": [self._settings.oidc_issuer],
                "scopes_supported": self._settings.oidc_scope.split(),
                "bearer_methods_supported": ["header"],
            }
            return await JSONResponse(metadata)(scope, receive, send)

        async def send_with_metadata_url(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 401:
                challenge = f'Bearer resource_metadata="{base_url}{METADATA_PATH}"'
                MutableHeaders(scope=message)["WWW-Authenticate"] = challenge
            await send(message)

        return await self._app(scope, receive, send_with_metadata_url)
