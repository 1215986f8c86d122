"""Writes the contracts as JSON Schema, AsyncAPI and OpenAPI: `python -m recibo_cli.schemas OUTPUT_DIRECTORY`."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from faststream.specification import AsyncAPI
from nats.aio.client import Client
from pydantic.json_schema import models_json_schema

from recibo_api.app import ApiApplication
from recibo_contracts import messages
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Failure
from recibo_contracts.events import Event
from recibo_contracts.http import Frame
from recibo_ledger.rpc.server import RpcServer
from recibo_orchestrator.execution.project_operations import build_operation_routes
from recibo_orchestrator.loading.input_validator import build_validation_route
from recibo_orchestrator.scheduling.routes import build_routes
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.messaging.broker import Route
from recibo_platform.messaging.message_bus import MessageBus

_JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
# Replaces the dependencies of handlers, which are described but never called.
_UNUSED: Any = None


def build_schema_documents() -> dict[str, Any]:
    """Return the documents of `contracts/schemas` by file name."""
    bus = MessageBus(Client(), messages.Subjects("{workspace}"))
    routes = _list_routes(bus)
    message_types = dict.fromkeys(
        model for route in routes for model in (route.message_type, route.reply_type) if model
    )
    return {
        "messages.schema.json": {
            "$schema": _JSON_SCHEMA_DIALECT,
            "$defs": _build_definitions([*message_types, Event, Failure, Frame], "$defs"),
        },
        "recibo.yaml.schema.json": {"$schema": _JSON_SCHEMA_DIALECT, **Workspace.model_json_schema()},
        "asyncapi.json": _build_asyncapi_document(bus, routes),
        "openapi.json": ApiApplication(None).openapi(),
    }


def _list_routes(bus: MessageBus) -> list[Route[Any]]:
    """Return the services' routes, and declarations of the subjects that have no FastStream subscriber."""
    return [
        Route(
            subject=bus.subjects.get_work_subject("{capability}"),
            message_type=messages.Delegation,
            handler=_UNUSED,
            channel_name="work",
            description="A capability's JetStream work queue. A worker pulls as many messages as it has free slots.",
        ),
        *RpcServer(
            CallService(_UNUSED, bus), _UNUSED, _UNUSED, _UNUSED, lease_seconds=0, memory_budget_bytes=0
        ).build_routes(),
        *build_routes(bus, cast(Any, SimpleNamespace(orchestrator_id="{orchestrator}")), _UNUSED, _UNUSED, _UNUSED),
        Route(
            subject=bus.subjects.get_worker_subject("{capability}", "grant", "{worker}"),
            message_type=messages.DirectGrant,
            handler=_UNUSED,
            channel_name="grant",
            description="An orchestrator grants the first attempt of a call to a worker that has offered a credit.",
        ),
        Route(
            subject=bus.subjects.get_worker_subject("{capability}", "acknowledgement", "{worker}"),
            message_type=messages.ResultAcknowledgement,
            handler=_UNUSED,
            channel_name="acknowledgement",
            description="An orchestrator has committed or declined the results of its direct grants.",
        ),
        build_validation_route(bus, cast(Any, SimpleNamespace(name="{flow}")), _UNUSED),
        *build_operation_routes(bus, (), _UNUSED, _UNUSED),
        Route(
            subject=bus.subjects.get_stream_subject("{execution}"),
            message_type=messages.StreamMessage,
            handler=_UNUSED,
            channel_name="live",
            description="An execution's stream. The API subscribes while a client reads the stream.",
        ),
        bus.build_notification_route("{topic}", _UNUSED, _UNUSED),
    ]


def _build_definitions(models: list[Any], ref_path: str) -> Any:
    _, schema = models_json_schema([(model, "validation") for model in models], ref_template=f"#/{ref_path}/{{model}}")
    return schema["$defs"]


def _build_asyncapi_document(bus: MessageBus, routes: list[Route[Any]]) -> dict[str, Any]:
    """Generate the document with FastStream, and add what it omits: channel parameters, replies and headers."""
    for route in routes:
        bus.broker.add_route(route)
    generator = AsyncAPI(
        bus.broker, title="Recibo on NATS", version=str(messages.SCHEMA_VERSION), description=messages.__doc__
    )
    document: dict[str, Any] = generator.to_specification().to_jsonable()
    # The server address depends on the deployment.
    del document["servers"]
    for route in routes:
        channel = document["channels"][route.channel_name]
        del channel["servers"]
        channel["parameters"] = {name: {} for name in re.findall(r"\{(\w+)\}", route.subject)}
        if route.reply_type:
            _add_reply(document, route.channel_name, route.reply_type, bus.subjects)
    for channel_name in ("work", "grant"):
        document["components"]["messages"][f"{channel_name}:SubscribeMessage"]["headers"] = {
            "type": "object",
            "properties": {name: {"type": "string"} for name in messages.DELEGATION_HEADERS},
        }
    # FastStream assigns a correlation id header to every message, but Recibo sends none.
    for message in document["components"]["messages"].values():
        message.pop("correlationId", None)
    return document


def _add_reply(
    document: dict[str, Any], channel_name: str, reply_type: type[messages.BusMessage], subjects: messages.Subjects
) -> None:
    type_name, components = reply_type.__name__, document["components"]
    components["schemas"] |= _build_definitions([reply_type], "components/schemas")
    components["messages"][type_name] = {"payload": {"$ref": f"#/components/schemas/{type_name}"}}
    inbox_prefix = subjects.get_inbox_prefix("{capability}")
    document["channels"][f"{channel_name}Reply"] = {
        "address": None,
        "description": f"The reply subject of the request. A worker's reply subjects are under {inbox_prefix}.",
        "messages": {type_name: {"$ref": f"#/components/messages/{type_name}"}},
    }
    document["operations"][channel_name]["reply"] = {"channel": {"$ref": f"#/channels/{channel_name}Reply"}}


if __name__ == "__main__":
    for file_name, document in build_schema_documents().items():
        Path(sys.argv[1], file_name).write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", "utf-8")
