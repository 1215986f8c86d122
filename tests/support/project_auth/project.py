"""Starts a cluster whose project has `auth` and CORS."""

import contextlib
import json
import shutil
from pathlib import Path

PROJECT = {
    "graphs": {name: f"flows:{name}" for name in ("whoami", "built", "pays", "fails", "removed")},
    "auth": {"path": "./project_handlers.py:auth"},
    "http": {"cors": {"allow_origins": ["http://localhost:3000"]}, "app": "./app.py:app"},
}


@contextlib.contextmanager
def start_project(new_cluster, env, workers=()):
    flows = Path(__file__).with_name("auth_flows.py")
    with new_cluster(flows, workers=("work", "pay-approved"), env=env) as cluster:
        shutil.copy(flows.with_name("project_handlers.py"), cluster.workspace_directory)
        (cluster.workspace_directory / "langgraph.json").write_text(json.dumps(PROJECT))
        cluster.workspace["expose"] = ["waits", "work"] if workers else []
        cluster.save_workspace()
        auth_service = cluster.start("auth")
        # Without encryption, a test can search the database for a credential.
        auth_env = {"RECIBO_AUTH_URL": auth_service.url, "RECIBO_ENCRYPTION_KEYS": "none"}
        cluster.start("api", "orchestrator", "ledger", *workers, env=auth_env)
        yield cluster
