"""A remote A2A agent, as a specialist or as a declared agent's engine."""

import json
from collections.abc import Callable
from typing import Any

from a2a.helpers import new_text_part
from a2a.types import AgentCard, Part

from recibo.adapters.run import AdapterRun, get_current_run
from recibo.agents import AgentTurn
from recibo.contracts import Capability
from recibo.errors import InvalidOutput
from recibo.handlers import Context, Specialist
from recibo_contracts.config.remotes import A2aFields
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.exact_json import DuplicateKeyError, parse_json
from recibo_worker.handlers.remote.a2a_messages import build_message_parts
from recibo_worker.handlers.remote.a2a_task_client import A2aTaskClient
from recibo_worker.handlers.remote.endpoint import RemoteEndpoint
from recibo_worker.handlers.remote.error_classification import classify_errors


class A2aAgent:
    def __init__(self, name: str, entry: A2aFields) -> None:
        self._name = name
        self._entry = entry

    def as_specialist(self, capability: Capability[Any, Any]) -> Specialist[Any, Any]:
        async def handle(input: Any, ctx: Context) -> Any:
            return await AdapterRun(capability, input, ctx).run_in_task(
                lambda run: run.spans.agent(None).around(lambda: self._fetch_output(run))
            )

        return Specialist(handle, capability)

    async def reply(self, turn: AgentTurn) -> str:
        text, _ = await self._run_remote_task(
            self._create_endpoint(), get_current_run(), lambda card: [new_text_part(turn.text)]
        )
        return text

    async def _fetch_output(self, run: AdapterRun) -> Any:
        endpoint = self._create_endpoint()
        text, is_data = await self._run_remote_task(endpoint, run, lambda card: build_message_parts(run, card))
        try:
            codec = run.capability.get_output_codec(run.input)
            # A data part encodes every number as a double, including integers.
            if is_data:
                codec.reject_rounded_decimals(json.loads(text, parse_int=float))
            if is_data and run.answers.instruction:
                return codec.decode(text)
            return await run.answers.parse_or_repair(text) if run.answers.schema else _parse_object_or_text(text)
        except (InvalidPayload, InvalidOutput) as error:
            raise InvalidOutput(
                f"{endpoint.name} returned invalid output. {endpoint.sanitize_text(str(error))}"
            ) from None

    def _create_endpoint(self) -> RemoteEndpoint:
        return RemoteEndpoint(f"The agent of '{self._name}'", self._entry.a2a, self._entry.a2a_env, self._entry)

    async def _run_remote_task(
        self, endpoint: RemoteEndpoint, run: AdapterRun, build_parts: Callable[[AgentCard], list[Part]]
    ) -> tuple[str, bool]:
        with classify_errors(run.ctx):
            async with endpoint.create_client(run.ctx, {}) as http_client:
                return await A2aTaskClient(endpoint, http_client, run.ctx).run(build_parts)


def _parse_object_or_text(text: str) -> Any:
    """Parse `text` only if it is a JSON object. Without an output type, a value such as `42` could be text."""
    try:
        return parse_json(text, allow_inf_nan=True) if text.lstrip().startswith("{") else text
    except DuplicateKeyError as error:
        raise InvalidPayload(str(error)) from None
    except ValueError, RecursionError:
        return text
