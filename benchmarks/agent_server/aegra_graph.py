"""The module that Aegra loads. It applies the garbage collector settings that Recibo's services have."""

from benchmarks.agent_server.graph import graph
from benchmarks.garbage_collection import tune_garbage_collector

__all__ = ["graph"]

tune_garbage_collector()
