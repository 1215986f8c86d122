"""Helpers for the operations tests: a flow that makes the calls in its input, and operator commands."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from recibo_cli.dev_server.infrastructure.installer import ensure_server_binaries
from tests.support.forked_process import RECIBO_COMMAND, run_forked

FLOWS_PATH = Path(__file__).with_name("flows.py")


def start_steps_flow(mesh, *steps, **state):
    return mesh.start_flow("steps", steps=steps, **state)


def run_recibo(mesh, *arguments, **env):
    command = [*RECIBO_COMMAND, *arguments]
    return run_forked(
        command, cwd=mesh.workspace_directory, env=mesh.env | env, capture_output=True, text=True, timeout=120
    )


def run_recibo_json(mesh, *arguments, **env):
    result = run_recibo(mesh, *arguments, "--json", **env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def run_postgres_tool(name, *arguments, input=None):
    result = subprocess.run([ensure_server_binaries("postgres") / name, *arguments], input=input, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def replace_replicas(mesh, *names, env=None):
    """Stop every replica of the services in `names`, then start one replica of each."""
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda service: service.stop(), [replica for name in names for replica in mesh.services.pop(name)])
        )
    mesh.start(*names, env=env)


@contextlib.contextmanager
def suspend_services(mesh, *names):
    for name in names:
        mesh.suspend_replica(name)
    try:
        yield
    finally:
        mesh.resume_replicas()
