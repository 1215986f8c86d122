"""A graph whose only node is the graph flow."""

from langgraph.graph import START, StateGraph

from benchmarks.mesh import flow
from benchmarks.standard import Input, Output, State

graph = StateGraph(State, input_schema=Input, output_schema=Output)
graph.add_node("subgraph", flow.graph.compile(), input_schema=Input).add_edge(START, "subgraph")
