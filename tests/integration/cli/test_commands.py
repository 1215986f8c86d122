"""The commands that run executions and record decisions, against an in-process cluster."""

import json

from recibo import Client
from tests.support.cli.helpers import start_steps_execution
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cli.subprocess_cli import parse_suggested_command


def test_run_prints_progress_to_stderr_and_only_the_output_to_stdout(recibo: InProcessCli) -> None:
    result = recibo("run", "steps", stdin="do: shout\ntext: olá\n")
    assert json.loads(result.stdout) == {"result": "OLÁ"}
    assert "attempt 1 started" in result.stderr


def test_a_repeated_idempotency_key_returns_the_same_execution_and_ls_lists_it(recibo: InProcessCli) -> None:
    run_arguments = ("run", "echo", "-", "--key", "once", "--conversation", "chat/1", "--label", "team=a=b")
    execution_id = recibo(*run_arguments, "--no-wait", stdin="value: 1").stdout.strip()
    repeated_execution = recibo.run_json(*run_arguments, stdin='{"value": 1}')
    assert (repeated_execution["execution_id"], repeated_execution["output"], repeated_execution["labels"]) == (
        execution_id,
        {"value": 1},
        {"team": "a=b"},
    )
    output_lines = recibo("ls", "--conversation", "chat/1", "--status", "completed").stdout.splitlines()
    assert [line.split()[:3] for line in output_lines[1:]] == [[execution_id, "echo", "completed"]]
    assert recibo.run_json("ls", "--set-aside")["items"] == []


def test_invalid_input_prints_an_error_and_starts_no_execution(recibo: InProcessCli, client: Client) -> None:
    executions_before = client.executions().items
    assert "Did you mean 'steps'?" in recibo("run", "step", code=1).stderr
    assert "text" in recibo("run", "steps", stdin="do: shout", code=1).stderr
    short_id_error = " ".join(recibo("show", "66400b", code=2).stderr.split())
    assert "not the complete id" in short_id_error and "`recibo ls --id SHORT_ID` expands a short id" in short_id_error
    assert "No such file" in recibo("run", "steps", "missing.json", code=1).stderr
    assert client.executions().items == executions_before


def test_an_execution_id_resolves_to_its_only_open_question(recibo: InProcessCli, client: Client) -> None:
    execution_id = start_steps_execution(client, "send", questions=1)
    assert "recibo approve" in recibo("answer", execution_id, "true", code=1).stderr
    recibo("reject", execution_id, "--comment", "not today")
    assert "not today" in recibo("show", execution_id, "--follow", code=1).stderr
    assert "no open question" in recibo("approve", execution_id, code=1).stderr


def test_an_execution_id_is_rejected_if_two_questions_are_open(recibo: InProcessCli, client: Client) -> None:
    execution_id = start_steps_execution(client, "ask_twice", questions=2)
    assert "2 open questions" in recibo("answer", execution_id, "1", code=1).stderr
    recibo("answer", client.questions(execution_id=execution_id).items[0].id, "1")
    recibo("answer", execution_id, "2")
    assert client.wait(execution_id).output == {"result": [1, 2]}


def test_a_numeric_answer_to_a_string_question_remains_a_string(recibo: InProcessCli, client: Client) -> None:
    execution_id = start_steps_execution(client, "ask", questions=1)
    assert "recibo answer" in recibo("approve", execution_id, code=1).stderr
    recibo("answer", execution_id, "1200")
    assert client.wait(execution_id).output == {"result": "1200"}


def test_a_failed_run_prints_the_command_that_retries_it(recibo: InProcessCli, client: Client) -> None:
    result = recibo("run", "steps", stdin="{do: shout, text: flaky}", code=1)
    assert result.stdout == ""
    assert "simulated failure" in result.stderr
    execution_id = recibo.run_json(*parse_suggested_command(result.stderr, "recibo retry"))["execution_id"]
    assert client.wait(execution_id).output == {"result": "FLAKY"}


def test_an_effect_in_doubt_is_resolved_with_the_printed_commands(recibo: InProcessCli, client: Client) -> None:
    applied_id, not_applied_id = (start_steps_execution(client, "send", "flaky", questions=1) for _ in range(2))
    for question in (
        client.questions(execution_id=execution_id).items[0] for execution_id in (applied_id, not_applied_id)
    ):
        client.approve(question.id, on_behalf_of="ana")

    *resolve_arguments, _ = parse_suggested_command(
        recibo("show", applied_id, "--follow", code=3).stderr, "recibo resolve"
    )
    recibo(*resolve_arguments, "sent by post")
    assert client.wait(applied_id).output == {"result": "sent by post"}

    (call_id,) = client.wait(not_applied_id).attention.calls
    assert "sent again" in recibo("resolve", call_id, "not_applied").stdout
    assert client.wait(not_applied_id).output == {"result": "sent flaky"}


def test_show_prints_the_timeline_and_receipts_and_escapes_user_text(recibo: InProcessCli, client: Client) -> None:
    text = "flaky [/bold] :smile: \x1b[2J\x9b\u202e\u2028\nrecibo approve x"
    execution = client.wait(start_steps_execution(client, "shout", text))
    stdout = recibo("show", execution.execution_id).stdout
    assert all(part in stdout for part in ("Timeline", "Receipts", "1 attempt", execution.trace_id))
    assert r"flaky [/bold] :smile: \u001b[2J\u009b\u202e\u2028\nrecibo approve x" in stdout
    assert not set(stdout) & set("\x1b\x9b\u202e\u2028")

    (call,) = recibo.run_json("show", execution.execution_id)["calls"]
    assert recibo.run_json("show", call["id"])["input"] == text
