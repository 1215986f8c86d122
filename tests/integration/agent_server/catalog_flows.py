"""The graphs and the embedding functions of the tests of assistants, crons and the Store."""

from dataclasses import dataclass
from typing import Any

from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from typing_extensions import TypedDict

TOPICS = ("tea", "bike", "jazz")
embedded_texts = []


def flow(build):
    return build()


def embed_topics(texts):
    if any("unembeddable" in text for text in texts):
        raise ValueError("The model rejects this text.")
    embedded_texts.extend(texts)
    return [[float(text.count(topic)) for topic in TOPICS] for text in texts]


async def embed_length(texts):
    return [[len(text), 5] for text in texts]


class State(TypedDict, total=False):
    operations: list[Any]
    results: list[Any]


@dataclass
class Context:
    tone: str = "plain"
    caller: str = ""


async def run_operations(state: State, runtime):
    """Call the Store's methods. Each operation is `[method, namespace, keyword arguments]`."""
    results = []
    for method, namespace, arguments in state["operations"]:
        result = await getattr(runtime.store, method)(tuple(namespace), **arguments)
        results.append([[item.key, item.score] for item in result] if method == "asearch" else None)
    return {"results": results}


def read_context(state: State, runtime):
    return {"results": [runtime.context.caller, runtime.context.tone]}


@flow
def memory():
    return StateGraph(State).add_node(run_operations).add_edge(START, "run_operations").compile()


@flow
def indexed():
    store = InMemoryStore(index={"dims": 2, "embed": embed_length, "fields": ["text"]})
    return StateGraph(State).add_node(run_operations).add_edge(START, "run_operations").compile(store=store)


@flow
def greet():
    return StateGraph(State, Context).add_node(read_context).add_edge(START, "read_context").compile()


@flow
def nested():
    middle = StateGraph(State).add_node("inner", greet).add_edge(START, "inner").compile()
    return StateGraph(State).add_node("middle", middle).add_edge(START, "middle").compile()
