"""The workflow worker of the graph flow."""

import uvloop

from benchmarks.temporal.graph_flow import GraphFlow
from benchmarks.temporal.graph_plugin import create_plugin
from benchmarks.temporal.workflows import serve_workflow

if __name__ == "__main__":
    uvloop.run(serve_workflow(GraphFlow, plugins=[create_plugin()]))
