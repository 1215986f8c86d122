"""A specialist or an effect that is an HTTP service."""

from typing import Any

import httpx

from recibo.contracts import Capability, Contract, Effect
from recibo.errors import InvalidOutput
from recibo.handlers import Context, effect, specialist
from recibo_contracts.config.remotes import RemoteFields
from recibo_contracts.errors import InvalidPayload, ReciboError
from recibo_worker.handlers.remote.endpoint import RemoteEndpoint
from recibo_worker.handlers.remote.error_classification import classify_errors


class HttpService:
    def __init__(self, contract: Contract[Any, Any], entry: RemoteFields) -> None:
        self._contract = contract
        self._entry = entry

    def as_handler(self) -> object:
        if isinstance(self._contract, Effect):
            return effect(self._contract, lookup=self._look_up_effect if self._entry.has_lookup else None)(
                self._handle_call
            )
        assert isinstance(self._contract, Capability)
        return specialist(self._contract)(self._handle_call)

    async def _handle_call(self, input: Any, ctx: Context) -> Any:
        entry = self._entry
        endpoint = RemoteEndpoint(f"The service of '{self._contract.name}'", entry.url, entry.url_env, entry)
        with classify_errors(ctx):
            response = await self._post_input(endpoint, input, ctx)
        return self._decode_output(endpoint, input, response.content or b"null")

    async def _look_up_effect(self, input: Any, ctx: Context) -> Any:
        """Return the effect's output, or None for status 204. A 404 is an error, because a wrong URL also causes it."""
        entry = self._entry
        endpoint = RemoteEndpoint(
            f"The lookup of '{self._contract.name}'", entry.lookup_url, entry.lookup_url_env, entry
        )
        response = await self._post_input(endpoint, input, ctx)
        if response.status_code == 204:
            return None
        # Returning None would be indistinguishable from status 204.
        if (output := self._decode_output(endpoint, input, response.content)) is None:
            raise InvalidOutput(
                f"{endpoint.name} returned null. A lookup must return the output, "
                "or status 204 if the effect was not applied."
            )
        return output

    async def _post_input(self, endpoint: RemoteEndpoint, input: Any, ctx: Context) -> httpx.Response:
        media_type = "application/json"
        headers = {"Content-Type": media_type, "Accept": media_type, "Idempotency-Key": ctx.idempotency_key}
        async with endpoint.create_client(ctx, headers) as client:
            response = await client.post(endpoint.url, content=self._contract.input.encode(input))
        if response.status_code == 202:
            raise ReciboError(
                f"{endpoint.name} returned status 202, which has no result. "
                "The service must respond only after it has finished."
            )
        return response

    def _decode_output(self, endpoint: RemoteEndpoint, input: Any, body: bytes) -> Any:
        try:
            return self._contract.get_output_codec(input).decode_reply(body)
        except InvalidPayload as error:
            raise InvalidOutput(
                f"{endpoint.name} returned invalid output. {endpoint.sanitize_text(str(error))}"
            ) from None
