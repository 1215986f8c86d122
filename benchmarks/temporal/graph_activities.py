"""The activity worker of the graph flow."""

import uvloop

from benchmarks.temporal.activities import run_activity_worker
from benchmarks.temporal.graph_plugin import create_plugin

if __name__ == "__main__":
    uvloop.run(run_activity_worker(plugins=[create_plugin()]))
