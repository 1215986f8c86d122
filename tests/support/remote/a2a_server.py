"""The A2A SDK's server, with an agent that follows the script in each job."""

import asyncio
import contextlib
import json
import socket
import threading
from collections import defaultdict

import uvicorn
from a2a.helpers import (
    get_data_parts,
    get_text_parts,
    new_data_part,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from tests.support.waiting import wait_until

SERVER_VARIANTS = {
    "new": ("1.0", "JSONRPC", True, "application/json"),
    "old": ("0.3", "JSONRPC", True, "application/json"),
    "new-polled": ("1.0", "JSONRPC", False, "text/plain"),
    "old-polled": ("0.3", "JSONRPC", False, "text/plain"),
    "new-rest": ("1.0", "HTTP+JSON", True, "text/plain"),
    "old-rest": ("0.3", "HTTP+JSON", False, "application/json"),
    "grpc": ("1.0", "GRPC", False, "text/plain"),
}


class ScriptedA2aServer(AgentExecutor):
    def __init__(self):
        self.requests_by_tag = defaultdict(list)
        self.released = set()
        self.cancelled = set()

    async def execute(self, context, event_queue):
        message = context.message
        text = "\n".join(get_text_parts(message.parts))
        job = next(iter(get_data_parts(message.parts)), None) or _parse_last_job(text)
        tag = job.get("tag", "turn")
        headers = context.call_context.state["headers"]
        (recorded_requests := self.requests_by_tag[tag]).append(
            {"message": message, "task": context.task_id, "headers": headers, "text": text}
        )
        step = dict(enumerate(job.get("script", ()), 1)).get(len(recorded_requests))
        output = {"choice": job["options"][-1]} if "options" in job else {"tag": tag, "serial": len(recorded_requests)}
        if step == "message":
            return await event_queue.enqueue_event(new_text_message(json.dumps(output)))
        await event_queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work(task.new_agent_message([new_text_part("Reading.")]))
        while step == "hold" and tag not in self.released:
            await asyncio.sleep(0.02)
        if step in ("failed", "reject", "requires_input", "requires_auth"):
            status_part = new_text_part(f"Not with {headers.get('authorization')}.")
            return await getattr(task, step)(task.new_agent_message([status_part]))
        if step == "raise":
            raise RuntimeError(f"Broken by {headers.get('authorization')}.")
        if step == "chunks":
            output_json = json.dumps(output)
            await task.add_artifact([new_text_part(output_json[:9])], "answer")
            await task.add_artifact([new_text_part(output_json[9:])], "answer", append=True, last_chunk=True)
        elif step != "silent":
            invalid_outputs = {"missing-field": {"tag": tag}, "rounded": output | {"serial": 2**53 + 1}}
            invalid_outputs["long-fee"] = output | {"fee": 1234567890123.456789}
            await task.add_artifact([new_data_part(invalid_outputs.get(step, output))])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.add(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    @contextlib.contextmanager
    def run_server(self):
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as unreachable_socket:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            unreachable_socket.bind(("127.0.0.1", 0))
            # Each card advertises a port that rejects connections, like an agent behind a proxy that advertises its
            # internal address.
            advertised_url = f"http://127.0.0.1:{unreachable_socket.getsockname()[1]}"
            routes = [
                Mount(
                    f"/{variant}", routes=self._build_routes(f"{advertised_url}/{variant}", *SERVER_VARIANTS[variant])
                )
                for variant in SERVER_VARIANTS
            ]
            app = Starlette(routes=[*routes, Route("/page.json", HTMLResponse("<html>"))])
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", timeout_graceful_shutdown=1))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            wait_until(lambda: server.started)
            yield self
            server.should_exit = True
            thread.join(10)

    def _build_routes(self, url, version, binding, streaming, mode):
        card = AgentCard(
            name="scripted",
            description="Follows the script in each job.",
            version="1",
            supported_interfaces=[AgentInterface(url=f"{url}/rpc", protocol_binding=binding, protocol_version=version)],
            capabilities=AgentCapabilities(streaming=streaming),
            default_input_modes=[mode],
            default_output_modes=[mode],
        )
        handler, is_legacy_version = DefaultRequestHandler(self, InMemoryTaskStore(), card), version == "0.3"
        if binding == "JSONRPC":
            return [
                *create_agent_card_routes(card),
                *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=is_legacy_version),
            ]
        return [
            *create_agent_card_routes(card),
            *create_rest_routes(handler, enable_v0_3_compat=is_legacy_version, path_prefix="/rpc"),
        ]


def _parse_last_job(text):
    """Return the last job in `text`. A declared agent's memory also contains earlier jobs."""
    start = max(text.rfind('{"tag":"'), text.rfind('{"kind":"recibo.turn"'))
    return json.JSONDecoder().raw_decode(text, start)[0]
