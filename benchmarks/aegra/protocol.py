"""The request and response format of Aegra's `/runs/stream`."""

from typing import Any

from pydantic_core import from_json, to_json

from benchmarks.protocol import JsonProtocol

GRAPH_NAME = "standard"
# Without `on_completion`, Aegra would also delete each run's thread, which no other system does during the load.
RUN_OPTIONS = {"assistant_id": GRAPH_NAME, "stream_mode": "values", "durability": "sync", "on_completion": "keep"}


class RunStreamProtocol(JsonProtocol):
    """Reads the output from the last `values` event of a server-sent event stream."""

    def encode_input(self, flow_input: dict[str, Any]) -> bytes:
        return to_json({"input": flow_input, **RUN_OPTIONS})

    def decode_output(self, response_body: bytes) -> dict[str, Any]:
        _, event_line, remainder = response_body.rpartition(b"event: values")
        if not event_line or b"event: error" in remainder:
            return {}
        output: dict[str, Any] = from_json(remainder.partition(b"data: ")[2].partition(b"\n")[0])
        return output
