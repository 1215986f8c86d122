"""Times a long thread's state and history in the Agent Server API: `python -m benchmarks.thread_state`."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx
import yaml

from benchmarks.encryption import build_encryption_env
from benchmarks.storage import flows
from benchmarks.systems import REPOSITORY_ROOT
from recibo_cli.dev_server.mesh import DevMesh

_REPETITION_COUNT = 20


def create_thread(client: httpx.Client, turn_count: int) -> str:
    """Run a chat with 1,520 characters in each turn, and return the path of its thread."""
    path = f"/threads/{client.post('/threads', json={}).raise_for_status().json()['thread_id']}"
    for turn in range(turn_count):
        input = {"messages": [{"role": "user", "content": flows.generate_text(flows.PROMPT_CHARS, str(turn))}]}
        client.post(f"{path}/runs/wait", json={"assistant_id": "chat", "input": input}).raise_for_status()
    return path


def measure_request(client: httpx.Client, description: str, path: str, body: dict[str, Any] | None = None) -> Any:
    """Print the times until the last byte of the response, and return the parsed response."""
    milliseconds = []
    for _ in range(_REPETITION_COUNT):
        start_time = time.perf_counter()
        response = client.request("GET" if body is None else "POST", path, json=body).raise_for_status()
        milliseconds.append(1000 * (time.perf_counter() - start_time))
    print(
        f"{description}: median {statistics.median(milliseconds):.0f} ms, first {milliseconds[0]:.0f} ms, "
        f"{len(response.content) / 1e6:.2f} MB",
        flush=True,
    )
    return response.json()


def measure_thread(client: httpx.Client, turn_count: int) -> None:
    path = create_thread(client, turn_count)
    state = measure_request(client, "The current state", f"{path}/state")
    if len(state["values"]["messages"]) != 2 * turn_count:
        raise SystemExit(f"The state has {len(state['values']['messages'])} messages; expected {2 * turn_count}.")
    measure_request(client, "The first page of 10 states", f"{path}/history", {})
    outline = {"limit": min(3 * turn_count // 2, 1000), "select": ["checkpoint"]}
    middle = client.post(f"{path}/history", json=outline).raise_for_status().json()[-1]["checkpoint"]
    measure_request(client, "A page from the middle", f"{path}/history", {"before": middle})
    measure_request(client, "A state from the middle", f"{path}/state/{middle['checkpoint_id']}")
    measure_request(client, "100 states without values", f"{path}/history", {"limit": 100, "select": ["tasks"]})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.thread_state", description=__doc__)
    parser.add_argument("--turns", type=int, default=500, help="the thread's length (default: 500)")
    parser.add_argument("--encrypted", action="store_true", help="turn on encryption at rest")
    arguments = parser.parse_args()
    # Empty values keep the mesh from using any server that the user's environment configures.
    env = {name: "" for name in os.environ if name.upper().startswith("RECIBO_") and name.upper().endswith("_URL")}
    env |= {"PYTHONPATH": str(REPOSITORY_ROOT), "OTEL_TRACES_EXPORTER": "none"}
    env |= build_encryption_env(arguments.encrypted)
    with tempfile.TemporaryDirectory() as directory:
        workspace = {"name": "thread-state", "flows": {"chat": {"graph": f"{flows.__name__}:chat"}}}
        Path(directory, "recibo.yaml").write_text(yaml.safe_dump(workspace))
        with (
            DevMesh(Path(directory), env=env, tracing=False) as mesh,
            httpx.Client(base_url=mesh.status.api_url, headers={"X-Api-Key": mesh.status.token}, timeout=60) as client,
        ):
            measure_thread(client, arguments.turns)


if __name__ == "__main__":
    main()
