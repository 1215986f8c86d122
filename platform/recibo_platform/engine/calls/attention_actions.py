"""The actions that are offered when a request stops an execution. Nodes and specialists have the same ones."""

from typing import Literal

from recibo_contracts.http import Action


def list_divergence_actions(execution_id: str, requester: Literal["node", "specialist"]) -> list[Action]:
    return [
        Action(
            description=f"Make the {requester} request that input again, then", command=f"recibo retry {execution_id}"
        ),
        Action(description="To end it here", command=f"recibo cancel {execution_id}"),
        Action(
            description="To continue although an effect may be applied twice",
            command=f"recibo retry {execution_id} --release",
        ),
    ]


def list_fork_actions(execution_id: str, name: str) -> list[Action]:
    """A release covers every recorded call of `name`, so none of them stops a later request either."""
    return [
        Action(
            description=f"To run it as well, and every other new request of '{name}' in this execution",
            command=f"recibo retry {execution_id} --release",
        ),
        Action(description="To end here", command=f"recibo cancel {execution_id}"),
    ]
