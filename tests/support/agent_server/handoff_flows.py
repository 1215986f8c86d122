"""Graphs that return a command for the parent of a `RemoteGraph`."""

from kit import Job, flow, pay
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from recibo import perform


async def return_parent_command(state):
    if state["messages"][-1].content == "pay":
        await perform(pay, Job(tag="handoff"))
    return Command(graph=Command.PARENT, goto="billing", update={"messages": [{"role": "ai", "content": "moved"}]})


@flow
def handoff():
    return StateGraph(MessagesState).add_node("route", return_parent_command).add_edge(START, "route").compile()
