"""The LangGraph config and the authenticated user that are stored with an execution."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from recibo_contracts.errors import FrozenModel
from recibo_contracts.redaction import iterate_possible_secrets
from recibo_contracts.turn_options import TurnOptions

AUTH_KEY_PREFIX = "langgraph_auth_"
_RESERVED_PREFIXES = ("__", "langgraph_", "recibo_")
_RESERVED_KEYS = frozenset(
    {"thread_id", "run_id", "task_id", "assistant_id", "graph_id", "caller", "caller_roles"}
    | {"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
)
_PUBLIC_ATTRIBUTES = ("display_name", "recibo_roles", "recibo_reviewer_roles", "recibo_tenant")
_CHECKPOINT_METADATA_KEYS = frozenset({"source", "step", "parents", "writes", "counters_since_delta_snapshot"})


StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
    "lifecycle",
]


class StreamOptions(FrozenModel):
    """What the orchestrator publishes for a run."""

    modes: tuple[StreamMode, ...]
    subgraphs: bool = False


class RunConfig(FrozenModel):
    """The config of a run that the Agent Server API started. A new field needs a default, for stored records."""

    configurable: dict[str, Any] = {}  # noqa: RUF012
    """The merged `configurable` and `context`. Those that the graph's context schema declares also form its context."""
    recursion_limit: int | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}  # noqa: RUF012
    assistant_id: str | None = None
    run_id: str | None = None
    stream: StreamOptions | None = None
    """Each resume replaces it."""
    turn: TurnOptions = TurnOptions()


class AuthUser(FrozenModel):
    """What the project's `Auth.authenticate` handler returned."""

    identity: str
    permissions: tuple[str, ...] = ()
    attributes: Annotated[dict[str, Any], Field(repr=False)] = {}  # noqa: RUF012
    """The other fields, which may be credentials."""

    def list_secrets(self) -> tuple[str, ...]:
        """Return the strings to mask. A field's name does not show whether its value is a credential."""
        values = [value for name, value in self.attributes.items() if name not in _PUBLIC_ATTRIBUTES]
        return tuple(secret for secret in iterate_possible_secrets(values) if secret != self.identity)


def remove_reserved_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without the keys that only LangGraph or Recibo may set.

    They are not an error, because `RemoteGraph` forwards the config of the graph that calls it.
    """
    return {
        key: value for key, value in values.items() if not (key in _RESERVED_KEYS or key.startswith(_RESERVED_PREFIXES))
    }


def remove_reserved_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """LangGraph copies a config's metadata to each checkpoint, whose own metadata determines how a run resumes."""
    return {key: value for key, value in remove_reserved_keys(metadata).items() if key not in _CHECKPOINT_METADATA_KEYS}
