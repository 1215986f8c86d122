"""Builds the A2A agent card of an exposed target."""

from typing import Any

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)

from recibo_api.a2a.input_mapping import accepts_plain_text
from recibo_api.a2a.part_codec import JSON_MEDIA_TYPE, TEXT_MEDIA_TYPE, is_protobuf_safe
from recibo_api.exposure.models import ExposedTarget

PROTOCOL_VERSIONS = ("1.0", "0.3")
SCHEMAS_EXTENSION_URI = "urn:recibo:schemas:1"


def build_agent_card(target: ExposedTarget, url: str, input_schema: Any, output_schema: Any) -> dict[str, Any]:
    schemas_extension = AgentExtension(
        uri=SCHEMAS_EXTENSION_URI, description="The JSON Schemas of the input and, if known, the output."
    )
    schemas_extension.params.update(
        {
            name: schema
            for name, schema in (("input", input_schema), ("output", output_schema))
            if schema and is_protobuf_safe(schema)
        }
    )
    card = AgentCard(
        name=target.name,
        description=target.description,
        version=target.version,
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in PROTOCOL_VERSIONS
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=False, extensions=[schemas_extension]),
        security_schemes={"token": SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="bearer"))},
        security_requirements=[SecurityRequirement(schemes={"token": StringList()})],
        default_input_modes=[TEXT_MEDIA_TYPE, JSON_MEDIA_TYPE]
        if accepts_plain_text(input_schema, target.text_field)
        else [JSON_MEDIA_TYPE],
        default_output_modes=[JSON_MEDIA_TYPE, TEXT_MEDIA_TYPE],
        skills=[
            AgentSkill(
                id=target.name,
                name=target.name,
                description=target.description,
                tags=["flow" if target.is_flow else "specialist"],
            )
        ],
    )
    return agent_card_to_dict(card)
