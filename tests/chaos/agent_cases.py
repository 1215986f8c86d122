"""The declarations of the flows in `agent_flows.py`, and the scripted replies of their model."""

from recibo_testing.fake_provider.server import Reply, ToolCall

GRAPHS = {
    "failed-turn": "agent_flows:paying_agent",
    "duplicate-call": "agent_flows:paying_agent",
    "tool-retry": "agent_flows:retrying_agent",
    "retry-loop": "agent_flows:retry_loop",
    "timeout": "agent_flows:timeout",
}
CHAT_FLOWS = ("failed-turn", "duplicate-call", "tool-retry")
PLANNED_MODEL_ERROR = "The model fails as planned."


def build_chat_input(tag, instruction):
    return {"messages": [{"role": "user", "content": f"{tag}/pay {instruction}"}]}


def build_model_reply(request):
    """Echo a request that has no tools. Otherwise call the tool as instructed, and then repeat its results."""
    if not request.tools:
        return request.messages[-1]["content"]
    turn_index = max(index for index, message in enumerate(request.messages) if message["role"] == "user")
    tag, instruction = request.messages[turn_index]["content"].split()
    results = [message["content"] for message in request.messages[turn_index:] if message["role"] == "tool"]
    if len(results) < (2 if instruction == "duplicate-call" else 1):
        return Reply(tool_calls=[ToolCall(request.tools[0], {"tag": tag}, id=f"call_{len(request.messages)}")])
    # A 5xx would open the breaker of the engine that all executions share.
    return Reply(PLANNED_MODEL_ERROR, status=400) if instruction == "fail" else "\n".join(results)
