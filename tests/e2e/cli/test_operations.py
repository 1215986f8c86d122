"""Batches, undos and bulk actions that need a terminal, a background command or a signal."""

import json
import random
import signal

import pytest

from tests.support.cli.fixtures import start_labelled_executions, write_json_lines
from tests.support.cli.subprocess_cli import create_cluster_cli, wait_for_stderr_line
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until


@pytest.fixture
def recibo(cluster):
    return create_cluster_cli(cluster)


def test_a_batch_waits_for_backlog_capacity_and_resumes_after_sigint(cluster, tag, tmp_path):
    def count_started_executions():
        return len(cluster.client.executions(labels={"batch": tag}, limit=1000).items)

    recibo = create_cluster_cli(cluster, RECIBO_API_URL=cluster.start("api", env={"RECIBO_MAX_BACKLOG": "30"}).url)
    values = [{"value": index % 70} for index in range(90)]
    run_arguments = ("run", "echo", "--each", write_json_lines(tmp_path / "a.jsonl", values), "--batch", tag)
    cluster.get_replica("orchestrator").stop()
    try:
        with recibo.run_in_background(*run_arguments) as first_run:
            wait_until(lambda: count_started_executions() >= 20)
            first_run.send_signal(signal.SIGINT)
            wait_for_stderr_line(first_run, "no line starts twice")
            assert first_run.wait() == 130
        assert count_started_executions() < 90
        random.Random(7).shuffle(values)
        write_json_lines(tmp_path / "a.jsonl", values)
    finally:
        cluster.get_replica("orchestrator").start()
    exit_code, terminal_output = recibo.run_in_pty(*run_arguments)
    assert (exit_code, count_started_executions()) == (0, 90)
    assert all(fragment in terminal_output for fragment in ("90/90", "Refused: 0", "Completed: 90"))
    assert "Already started: 0" not in terminal_output


def test_run_follows_an_undo_until_it_finishes(cluster, recibo, tag):
    cluster.target.enqueue_responses(f"{tag}/undo", gate := Gate())
    (cluster.workspace_directory / "order.json").write_text(json.dumps({"tag": tag, "value": "fail"}))
    with recibo.run_in_background("run", "pays", "order.json") as run_process:
        wait_for_stderr_line(run_process, "are being undone")
        gate.open()
        wait_for_stderr_line(run_process, "undo finished")
        assert "recibo retry" not in wait_for_stderr_line(run_process, "have been undone") + run_process.stderr.read()
        assert run_process.wait() == 1
    assert len(cluster.target.applied[f"{tag}/undo"]) == 1


def test_bulk_cancel_and_erase_prompt_on_a_terminal_and_list_rejected_executions(cluster, recibo, tag):
    cluster.wait_for_output(start_labelled_executions(cluster, "echo", tag)[0])
    waiting_ids, label_filter = start_labelled_executions(cluster, "waits", tag, 2), ("--label", f"tag={tag}")
    for execution_id in waiting_ids:
        cluster.wait_until_parked(execution_id)
    for command, prompt in (("cancel", "Cancel 2 executions?"), ("erase", "Erase 3 executions,")):
        exit_code, terminal_output = recibo.run_in_pty(command, *label_filter, stdin="\n")
        assert (exit_code, prompt in terminal_output) == (1, True)
    stdout = recibo("erase", *label_filter, code=1).stdout
    assert all(fragment in stdout for fragment in (*waiting_ids, "Cancel it first", "Erased 1 execution. Refused: 2."))
    assert "Cancelled 2 executions." in recibo.run_in_pty("cancel", *label_filter, stdin="y\n")[1]
    assert recibo.run_in_pty("erase", *label_filter, "--yes") == (0, "Erased 2 executions.\r\n")
