"""The flows and handlers of the storage benchmark. The graphs are ordinary LangGraph and LangChain code."""

import hashlib
import random
import string
import uuid
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph

from recibo import Capability, Context, delegate, specialist
from recibo.plans import AgenticLoopPlan, Participant, RouterDecision, Turn

PROMPT_CHARS, REPLY_CHARS, RESULT_CHARS = 500, 1020, 2000
_TEXT_CHARACTERS = string.ascii_lowercase + " " * 5


def generate_text(size: int, seed: str) -> str:
    """Return `size` characters that depend only on `seed`, and that PostgreSQL cannot compress."""
    return "".join(random.Random(seed).choices(_TEXT_CHARACTERS, k=size))


def generate_reply(prompt: str) -> str:
    """Return a reply with as many lines as `prompt`. JSON escapes a line break, and MessagePack does not."""
    return generate_text(REPLY_CHARS, prompt).replace(" ", "\n", prompt.count("\n"))


async def append_reply(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage(generate_reply(state["messages"][-1].text))]}


chat = StateGraph(MessagesState).add_node("reply", append_reply).add_edge(START, "reply")


class ToolCallingModel(BaseChatModel):
    """Calls `fetch_search_page` as many times as the first message specifies, and then answers."""

    @property
    def _llm_type(self) -> str:
        return "tool-calling"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        result_count = sum(isinstance(message, ToolMessage) for message in messages)
        call = {"name": "fetch_search_page", "args": {"page": result_count}, "id": f"call_{uuid.uuid4().hex[:24]}"}
        message = AIMessage("", tool_calls=[call]) if result_count < int(messages[0].text) else AIMessage("Done.")
        return ChatResult(generations=[ChatGeneration(message=message)])


def fetch_search_page(page: int) -> str:
    """Return one page of search results."""
    return generate_text(RESULT_CHARS, str(page))


tool_loop = create_agent(ToolCallingModel(), [fetch_search_page])


class FileState(TypedDict, total=False):
    content: str
    digest: str


hash_file = Capability("hash-file", str, str)


@specialist(hash_file)
async def compute_file_digest(content: str, ctx: Context) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


async def request_digest(state: FileState) -> FileState:
    return {"digest": await delegate(hash_file, state["content"])}


digest_file = StateGraph(FileState).add_node(request_digest).add_edge(START, "request_digest")


class SearchRequest(TypedDict):
    page: int


@specialist(Capability("search", SearchRequest, str))
async def handle_search(request: SearchRequest, ctx: Context) -> str:
    return fetch_search_page(request["page"])


class AgentState(TypedDict, total=False):
    turn_count: int
    answer: str


async def delegate_to_agent(state: AgentState) -> AgentState:
    return {"answer": await delegate(Capability("researcher", str, str), f"turns={state['turn_count']};")}


declared_agent = StateGraph(AgentState).add_node(delegate_to_agent).add_edge(START, "delegate_to_agent")

speaker = Participant("speaker")


@specialist(speaker)
async def take_turn(turn: Turn, ctx: Context) -> Any:
    if turn.task == "reply":
        return generate_text(RESULT_CHARS, str(turn.round))
    if turn.round > turn.material:
        return RouterDecision(terminate=True)
    return RouterDecision(next_agent="speaker", missing_information=f"Part {turn.round}")


agentic_loop = AgenticLoopPlan(goal="Write a report", router=speaker, participants=[speaker], max_turns=1000)
