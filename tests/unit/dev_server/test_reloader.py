import queue

from recibo_cli.dev_server.file_watcher import watch_workspace


def test_editing_a_test_file_triggers_no_reload_unless_the_workspace_references_it(tmp_path):
    (tmp_path / "recibo.yaml").write_text("specialists: {tester: {handler: 'test_runner:run'}}")
    reloads, changed_names = queue.SimpleQueue(), set()
    with watch_workspace(tmp_path, reloads.put, reloads.put):
        for name in ("test_flow.py", "conftest.py", "test_runner.py", "flow.py"):
            (tmp_path / name).touch()
        while not changed_names >= {"test_runner.py", "flow.py"}:
            changed_names |= {path.name for path in reloads.get(timeout=60)}
    assert changed_names == {"test_runner.py", "flow.py"}
