from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy

from recibo import effect_tool, graph_specialist
from recibo.testing import look_up, probe, probe_pay, request_payment

TOOLS = [look_up, request_payment, effect_tool(probe_pay)]


def build_graph(ctx):
    model = ctx.model
    chat = ChatOpenAI(
        model=model.name, base_url=model.base_url, api_key=model.api_key, default_headers=model.headers, max_retries=0
    ).bind_tools(TOOLS)

    async def call_model(state):
        return {"messages": [await chat.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(call_model, retry_policy=RetryPolicy(retry_on=Exception))
    graph.add_node("tools", ToolNode(TOOLS))
    return (
        graph.add_edge(START, "call_model")
        .add_conditional_edges("call_model", tools_condition)
        .add_edge("tools", "call_model")
    )


handler = graph_specialist(probe, build_graph)
