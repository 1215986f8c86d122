"""The systems that `make bench` compares. Each system starts its own servers, which fsync every commit."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.aegra import system as aegra
from benchmarks.dbos import system as dbos
from benchmarks.mesh import system as mesh
from benchmarks.recipe import system as recipe
from benchmarks.restate import system as restate
from benchmarks.shapes import ShapeName
from benchmarks.systems import RunningSystem
from benchmarks.temporal import system as temporal
from recibo_cli.dev_server.infrastructure.installer import ensure_nats_executable, ensure_server_binaries

DBOS_INSTALLERS = (partial(ensure_server_binaries, "postgres"),)
RECIPE_INSTALLERS = (*DBOS_INSTALLERS, ensure_nats_executable)
MESH_INSTALLERS = (*RECIPE_INSTALLERS, partial(ensure_server_binaries, "redis"))
AEGRA_INSTALLERS = (*MESH_INSTALLERS, aegra.ensure_python_executable)
RESTATE_INSTALLERS = (restate.ensure_server_executable,)
TEMPORAL_INSTALLERS = (temporal.ensure_server_executable,)


@dataclass(frozen=True)
class SystemDefinition:
    label: str
    shape: ShapeName
    start: Callable[[Path], AbstractContextManager[RunningSystem]]
    installers: tuple[Callable[[], Path], ...]
    """Functions that install the executables that `start` needs."""
    requires_isolation: bool = False
    """Whether the system makes outbound requests that only a network namespace can prevent."""
    default_round_count: int = 3
    """The number of rounds without `--rounds`. It is 1 for the slowest systems, to limit the duration of a run."""


# The machine's speed drifts, so each Restate row runs between the two Recibo rows that are compared with it.
SYSTEMS = {
    "recibo": SystemDefinition("Recibo", "function", partial(mesh.start_recibo, flow="function"), MESH_INSTALLERS),
    "restate": SystemDefinition(
        "Restate",
        "function",
        partial(restate.start_restate, module="flow"),
        RESTATE_INSTALLERS,
        requires_isolation=True,
    ),
    "recibo-2": SystemDefinition(
        "Recibo, two orchestrators",
        "function",
        partial(mesh.start_with_two_orchestrators, flow="function"),
        MESH_INSTALLERS,
    ),
    "recibo-no-audit": SystemDefinition(
        "Recibo, audit log off", "function", mesh.start_without_audit_log, MESH_INSTALLERS
    ),
    "recibo-non-idempotent": SystemDefinition(
        "Recibo, non-idempotent effect", "function", mesh.start_with_non_idempotent_effect, MESH_INSTALLERS
    ),
    "recibo-idempotency-key": SystemDefinition(
        "Recibo, Idempotency-Key", "function", mesh.start_with_idempotency_key, MESH_INSTALLERS
    ),
    "recibo-traced": SystemDefinition(
        "Recibo, every span exported", "function", mesh.start_with_tracing, MESH_INSTALLERS
    ),
    "dbos-local": SystemDefinition("DBOS, in-process steps", "function", dbos.start_with_local_steps, DBOS_INSTALLERS),
    "dbos-queue": SystemDefinition(
        "DBOS, queue worker", "function", dbos.start_with_queue_worker, DBOS_INSTALLERS, default_round_count=1
    ),
    "temporal": SystemDefinition(
        "Temporal, development server",
        "function",
        temporal.start_with_functions,
        TEMPORAL_INSTALLERS,
        default_round_count=1,
    ),
    "recibo-graph": SystemDefinition("Recibo", "graph", mesh.start_recibo, MESH_INSTALLERS),
    "restate-graph": SystemDefinition(
        "Restate, graph in a handler",
        "graph",
        partial(restate.start_restate, module="graph"),
        RESTATE_INSTALLERS,
        requires_isolation=True,
    ),
    "recibo-graph-2": SystemDefinition(
        "Recibo, two orchestrators", "graph", mesh.start_with_two_orchestrators, MESH_INSTALLERS
    ),
    "recipe": SystemDefinition("Hand-built LangGraph recipe", "graph", recipe.start_recipe, RECIPE_INSTALLERS),
    "aegra": SystemDefinition("Aegra", "graph", aegra.start_aegra, AEGRA_INSTALLERS, default_round_count=1),
    "temporal-graph": SystemDefinition(
        "Temporal, LangGraph plugin", "graph", temporal.start_with_graph, TEMPORAL_INSTALLERS, default_round_count=1
    ),
}
