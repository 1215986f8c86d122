"""Agents of `deepagents` and LangChain. The first message is the tag under which model requests are counted."""

from deepagents import create_deep_agent
from flow_helpers import send_node_request
from kit import flow, pay, pay_approved
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from recibo import effect_tool


class ScriptedModel(BaseChatModel):
    """Requests the tools that `script(tag, result_count)` returns. If there are none, it joins the tool results."""

    script: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *arguments, **options):
        raise NotImplementedError

    async def _agenerate(self, messages, *arguments, **options):
        tag = next(message.text for message in messages if message.type == "human")
        results = [message.text for message in messages if message.type == "tool"]
        await send_node_request(tag, "model")
        tool_calls = [
            {"name": name, "args": arguments, "id": f"call-{len(results) + index}"}
            for index, (name, arguments) in enumerate(self.script(tag, len(results)))
        ]
        reply = AIMessage("" if tool_calls else " ".join(results), tool_calls=tool_calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build_subagent_tool_calls(tag, result_count):
    names = () if result_count else ("approving", "interrupting")
    return [("task", {"subagent_type": name, "description": f"{tag}/{name}"}) for name in names]


def build_subagent(name, effect, **options):
    model = ScriptedModel(script=lambda tag, result_count: [] if result_count else [(effect.name, {"tag": tag})])
    tools = [effect_tool(effect)]
    return {"name": name, "description": name, "system_prompt": "Pay.", "model": model, "tools": tools, **options}


@flow
def deep_agent():
    subagents = [
        build_subagent("approving", pay_approved),
        build_subagent("interrupting", pay, interrupt_on={"pay": True}),
    ]
    return create_deep_agent(ScriptedModel(script=build_subagent_tool_calls), subagents=subagents)


@flow
def limited_agent():
    model = ScriptedModel(script=lambda tag, result_count: [("pay-approved", {"tag": f"{tag}/{result_count}"})])
    return create_agent(model, [effect_tool(pay_approved)], middleware=[ModelCallLimitMiddleware(run_limit=2)])
