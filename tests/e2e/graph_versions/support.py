import json
from pathlib import Path

from tests.support.dev_server.helpers import run_recibo

RELEASES_PATH = Path(__file__).with_name("releases.py")


def run_doctor(cluster, release, *options):
    """Run `recibo doctor` on the code of `release`, and return the checks that did not pass."""
    result = run_recibo(
        "doctor",
        "--json",
        *options,
        cwd=cluster.workspace_directory,
        env=cluster.env | {"RELEASE": release},
        cold_start=False,
    )
    assert "Traceback" not in result.stderr, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    assert any(check["check"] == "deploy" for check in report["checks"]), report
    return [check for check in report["checks"] if check["verdict"] != "ok"]


def get_finding_details(findings, execution_id):
    return " ".join(finding["detail"] for finding in findings if execution_id in finding["executions"])
