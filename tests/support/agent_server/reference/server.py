"""Runs `@langchain/langgraph-api`, LangGraph's MIT-licensed JavaScript server, on the graphs in graphs.mjs."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import provision_node, provision_reference_server
from tests.support.waiting import wait_until

REFERENCE_FLOWS = Path(__file__).with_name("flows.py")
_ENV = {"LANGSMITH_TRACING": "false", "LANGGRAPH_CLI_NO_ANALYTICS": "1", "BROWSER": "none", "LOG_LEVEL": "warn"}


@contextmanager
def run_reference_server(directory):
    """Yield the server's URL. It inherits no variable, so it has no API key and no tracing endpoint."""
    for script in Path(__file__).parent.glob("*.mjs"):
        shutil.copy(script, directory)
    (directory / "node_modules").symlink_to(provision_reference_server())
    address_file, log_path = directory / "address", directory / "server.log"
    command = [provision_node(), "server.mjs"]
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, cwd=directory, env=_ENV, stdout=log_file, stderr=log_file) as process,
    ):
        try:
            wait_until(lambda: address_file.exists() or process.poll() is not None)
            assert address_file.exists(), log_path.read_text()
            yield f"http://{address_file.read_text()}"
        finally:
            process.kill()
