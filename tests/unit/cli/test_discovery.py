from pathlib import Path

from tests.support.cli.in_process_cli import InProcessCli


def test_the_error_suggests_recibo_dev_if_no_mesh_is_found(tmp_path: Path) -> None:
    assert "recibo dev" in InProcessCli(tmp_path)("ls", code=2).stderr
