"""The workloads of `make bench-workloads`, with the requests that run them and check their outputs."""

from functools import partial
from typing import NamedTuple

import aiohttp
from pydantic_core import from_json

from benchmarks.load import FlowRunner, run_standard_flow
from benchmarks.systems import RunningSystem
from benchmarks.workloads.provider import RESPONSE_TEXT

FAN_OUT_SIZE = 20


class Workload(NamedTuple):
    description: str
    path: str
    """The path of the request, relative to `/v1/flows/`."""
    run_flow: FlowRunner


async def _run_fan_out(session: aiohttp.ClientSession, system: RunningSystem) -> None:
    async with session.post(system.url, json={"input": {"size": FAN_OUT_SIZE}}) as response:
        response_body = await response.read()
    if system.protocol.decode_output(response_body).get("done") != FAN_OUT_SIZE:
        raise RuntimeError(f"Unexpected response from {system.url}: {response.status} {response_body[:500]!r}")


async def _run_streamed_chat(session: aiohttp.ClientSession, system: RunningSystem) -> None:
    request_body = {"input": {"messages": [{"role": "user", "content": "Hello?"}]}}
    async with session.post(system.url, json=request_body) as response:
        response_body = await response.read()
    frames = [
        from_json(line.removeprefix(b"data:")) for line in response_body.split(b"\n") if line.startswith(b"data:")
    ]
    text = "".join(frame.get("text", "") for frame in frames if frame["type"] == "token")
    if text != RESPONSE_TEXT or frames[-1].get("execution", {}).get("status") != "completed":
        raise RuntimeError(f"Unexpected stream from {system.url}: {response.status} {text!r} {response_body[-500:]!r}")


WORKLOADS = {
    "standard": Workload("The graph flow", "standard/executions", run_standard_flow),
    "fan-out": Workload(f"A fan-out of {FAN_OUT_SIZE} delegations", "fan-out/executions", _run_fan_out),
    "subgraph": Workload("The graph flow as a subgraph", "subgraph/executions", run_standard_flow),
    "chat": Workload("A streamed chat turn of 32 tokens", "chat/stream", _run_streamed_chat),
    "payload": Workload(
        "The graph flow with 100 KB", "standard/executions", partial(run_standard_flow, input_bytes=100_000)
    ),
}
