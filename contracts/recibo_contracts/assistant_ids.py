"""The id of a flow's default assistant."""

import functools
import uuid

_GRAPH_NAMESPACE = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
"""LangGraph's servers use this namespace, so an id that a client has stored stays valid."""


@functools.lru_cache(maxsize=1024)
def compute_default_assistant_id(flow: str) -> str:
    return str(uuid.uuid5(_GRAPH_NAMESPACE, flow))
