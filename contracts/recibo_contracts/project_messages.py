"""The API's requests for results that need a project's code, which only an orchestrator imports."""

from typing import Annotated, Any, Literal

from pydantic import Field

from recibo_contracts.messages import BusMessage, Subjects

type Operation = Literal["describe_graph", "embed", "validate_update"]


def get_operation_subject(subjects: Subjects, operation: Operation) -> str:
    return f"recibo.{subjects.workspace}.project.{operation}"


class GraphDescriptionRequest(BusMessage):
    """Requests the nodes and edges, the JSON Schemas, or the subgraphs of a flow's current graph."""

    flow: str
    kind: Literal["graph", "schemas", "subgraphs", "reducer_fields"]
    xray: bool | Annotated[int, Field(ge=0)] = False
    namespace: str | None = None
    recurse: bool = False


class EmbeddingRequest(BusMessage):
    """Requests the embedding of the Store item `key`, or of `query` and the items under `namespace` that lack one."""

    namespace: tuple[str, ...]
    key: str | None = None
    query: str | None = None


class UpdateValidationRequest(BusMessage):
    """Requests a dry run of a queued state update at `checkpoint_id`. The result is an error message, or null."""

    flow: str
    execution_id: str
    conversation_id: str
    checkpoint_id: str
    caller: str


class OperationResponse(BusMessage):
    result: Any = None
    error_message: str | None = None
    exceeds_limit: bool = False
    """Whether the error is a limit, so that a repeat of the request would fail too."""
