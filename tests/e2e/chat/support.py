import threading
from pathlib import Path

from recibo_testing.fake_provider.server import Reply, ToolCall

FLOWS = Path(__file__).with_name("flows.py")
WORKERS = {"work": ("specialists", {"handler": "flows:handle_work"})}
ANSWER = "Your order is on its way, and should be there by noon."
RESUME_EVENTS = {}
"""Maps a user message to an event. The first reply to that message pauses after two tokens until the event is set."""


def generate_reply(request):
    last_message = request.messages[-1]
    verb, _, argument = last_message["content"].partition(" ")
    if last_message["role"] == "tool":
        return f"The tool said: {last_message['content']}"
    if verb == "find":
        return Reply(tool_calls=[ToolCall("look_up", {"order": argument})])
    if verb == "remember":
        return Reply(tool_calls=[ToolCall("remember", {"fact": argument})])
    return Reply(ANSWER, hold=RESUME_EVENTS.pop(last_message["content"], None), hold_after=3)


def pause_reply(text):
    RESUME_EVENTS[text] = threading.Event()
    return RESUME_EVENTS[text]


def build_chat_input(text):
    return {"messages": [{"role": "user", "content": text}]}


def read_frames_until(frames, frame_type):
    """Read and return frames up to and including the next one of type `frame_type`."""
    received = []
    for frame in frames:
        received.append(frame)
        if frame.type == frame_type:
            return received
    raise AssertionError(f"The stream ended without a {frame_type!r} frame. Received: {received}")


def filter_frames(frames, *frame_types):
    return [frame for frame in frames if frame.type in frame_types]


def join_tokens(frames):
    return "".join(frame.text for frame in filter_frames(frames, "token"))


def get_message_texts(state):
    return [message["content"] for message in state["messages"]]


def configure_chat_cluster(mesh, provider):
    mesh.env |= {"PROVIDER_URL": provider.base_url}
    for name in ("agent", "echo-context"):
        mesh.workspace["flows"][name]["caller_as"] = "user_id"
    mesh.workspace["flows"]["custom-frames"]["stream"] = True
    mesh.save_workspace()
