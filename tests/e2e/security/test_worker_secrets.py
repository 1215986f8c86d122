"""Secrets in a real worker's environment, receipts and log."""

from pathlib import Path

HANDLER = """
import os

from dotenv import load_dotenv

from recibo import Capability, NonRetryable, specialist

load_dotenv()  # CrewAI does this when it is imported.


@specialist(Capability("probe", str, str))
def probe(variable, ctx):
    if variable not in os.environ:
        return "unset"
    raise NonRetryable(f"The bank rejected {os.environ[variable]!r}.")
"""
DOTENV = "OPENAI_API_KEY=canary-provider\nrecibo_postgres_url=canary-database\nBANK_API_KEY=canary-bank\n"


def test_a_worker_drops_other_services_secrets_from_dotenv_and_masks_its_own_in_errors(new_cluster):
    workers = {"probe": ("specialists", {"handler": "probe:probe"})}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=workers) as mesh:
        (mesh.workspace_directory / "probe.py").write_text(HANDLER)
        (mesh.workspace_directory / ".env").write_text(DOTENV)
        mesh.env.pop("OPENAI_API_KEY", None)
        mesh.start("api", "ledger", "probe")

        for variable in ("OPENAI_API_KEY", "recibo_postgres_url"):
            assert mesh.client.delegate("probe", variable, wait=60).output == "unset"
        failed_call = mesh.client.delegate("probe", "BANK_API_KEY", wait=60)

        assert failed_call.error.message == "The bank rejected '***'."
        assert "The bank rejected" in mesh.read_service_logs()
        assert "canary" not in mesh.read_service_logs()
        assert "canary" not in str(mesh.execute_sql("select receipt::text from recibo.calls"))
