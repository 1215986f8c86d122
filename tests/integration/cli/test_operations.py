"""The commands for batches, scheduling, approvals, undos and bulk operations, against an in-process cluster."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cli.fixtures import start_labelled_executions, write_json_lines
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cli.subprocess_cli import parse_suggested_command
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until


@pytest.fixture
def recibo(cluster):
    return InProcessCli.for_cluster(cluster)


def list_execution_ids(recibo, *filters):
    return {item["execution_id"] for item in recibo.run_json("ls", *filters)["items"]}


# Batches


def test_batch_lines_that_round_to_the_same_double_are_not_duplicates(recibo, tag, tmp_path):
    def run_line(number, code=0):
        (file := tmp_path / "a.jsonl").write_text(f'{{"tag": "{tag}", "value": {number}}}')
        return recibo.run_json("run", "echo", "--each", str(file), "--no-wait", code=code)["lines"][0]["outcome"]

    numbers = ["12345678901234567.89", "12345678901234567.88", "0.1", "0.10"]
    assert [run_line(number) for number in numbers] == ["started"] * 3 + ["already_started"]
    # Format 1 gave a float's 17-digit form the key of its shortest form.
    assert run_line("0.10000000000000001", code=1) == "refused"


def test_rerunning_an_edited_batch_starts_no_line_twice(cluster, recibo, tag, tmp_path):
    first_input, second_input, failing_input = ({"tag": tag, "value": value} for value in (1, 2, "fail"))
    first_file = write_json_lines(
        tmp_path / "a.jsonl", [first_input, first_input, {"tag": tag, "valeu": 2}, failing_input]
    )
    output = recibo("run", "echo", "--each", first_file, code=1).stdout
    for part in ("Started: 3 (lines 1-2, 4)", "Refused: 1 (line 3)", "valeu", "Completed: 2", "Failed: 1 (line 4)"):
        assert part in output
    assert "simulated node failure" in output

    second_file = write_json_lines(
        tmp_path / "b.jsonl",
        [failing_input, second_input, dict(reversed(first_input.items())), first_input, first_input],
    )
    report = recibo.run_json("run", "echo", "--each", second_file, code=1)
    assert [line["line"] for line in report["lines"] if line["outcome"] == "started"] == [2, 5]
    assert (report["already_started"], report["statuses"]) == (3, {"completed": 4, "failed": 1})
    assert {cluster.client.execution(line["execution_id"]).priority for line in report["lines"]} == {-10}

    output = recibo("run", "echo", "--each", second_file, "--priority", "5", "--no-wait").stdout
    assert "Started: 0" in output
    assert "other options, which they keep: 5" in output
    assert cluster.execute_sql("select count(*) from recibo.inputs where position(%s in input) > 0", tag.encode()) == [
        (5,)
    ]

    assert recibo.run_json("run", "echo", "--each", second_file, "--batch", tag, "--no-wait")["started"] == 5
    assert len(list_execution_ids(recibo, "--label", f"batch={tag}")) == 5


def test_a_batch_level_error_is_reported_once_and_starts_no_execution(cluster, recibo, tag):
    batch_options = ("--each", "-", "--batch", tag)
    assert "line 3, column 11" in recibo("run", "echo", *batch_options, stdin='{}\n\n{"value": }\n', code=1).stderr
    assert recibo("run", "ecko", *batch_options, stdin="{}\n" * 40, code=1).stderr.count("Did you mean 'echo'?") == 1
    assert (
        recibo("run", "echo", *batch_options, "--priority", "101", stdin="{}\n{}", code=1).stderr.count("priority") == 1
    )
    assert cluster.client.executions(labels={"batch": tag}).items == []


# Scheduling


def test_run_accepts_a_priority_start_time_deadline_and_principal(cluster, recibo):
    start_at = (datetime.now(UTC) + timedelta(days=2)).replace(microsecond=0)
    options = ("--priority", "-3", "--at", start_at.isoformat(), "--deadline", "1h", "--as", "maria", "--no-wait")
    execution = cluster.client.execution(recibo("run", "echo", *options).stdout.strip())
    assert (execution.priority, execution.requested_by, execution.status) == (-3, "maria", "queued")
    assert (execution.start_at, execution.deadline) == (start_at, start_at + timedelta(hours=1))
    stdout = recibo("show", execution.execution_id).stdout
    assert all(part in stdout for part in ("Delayed to", "Deadline", "The execution starts at"))
    assert "passed its deadline" in recibo("run", "waits", "--delay", "50ms", "--deadline", "100ms", code=1).stderr


def test_flows_and_schedules_are_listed_and_a_schedule_pauses(recibo):
    assert ["echo", "1", "current", "1"] in [
        [*tokens[:2], *tokens[3:5]] for tokens in map(str.split, recibo("flows").stdout.splitlines())
    ]
    resume_arguments = recibo("schedules", "--pause", "leap").stdout.partition("until: recibo ")[2].split()
    assert "paused" in recibo("schedules").stdout
    assert "-02-29T00:00:00" in recibo.run_json(*resume_arguments)["next_at"]


# Approvals and answers


def test_votes_edits_and_escalation_are_shown_and_a_stale_revision_is_rejected(cluster, recibo):
    execution = cluster.start_flow("refunds")
    wait_until(lambda: cluster.wait_for_questions(execution)[0].escalated)
    stdout = recibo("ls", "--questions").stdout
    assert all(
        part in stdout for part in ("Escalated", "officer or director", "0 of 2", "Requested by root", "--revision 0")
    )
    approve_arguments = parse_suggested_command(stdout, "recibo approve")
    assert "Approval 1 of 2" in recibo(*approve_arguments, "--as", "ana").stdout
    assert (
        "1 of 2 for 'refund' at revision 1" in recibo(*approve_arguments, "--as", "bo", "--edit", "amount=80.10").stdout
    )

    stderr = recibo("approve", execution, "--as", "ana", code=1).stderr
    assert all(part in stderr for part in ("at revision 1, not 0", '"80.10"', "by bo (through root)"))
    assert "Approved" in recibo(*parse_suggested_command(stderr, "recibo approve"), "--as", "ana").stdout
    assert cluster.wait_for_output(execution) == {"value": "refunded 80.10"}
    stdout = recibo("show", execution).stdout
    for part in ("escalated: officer or director", "amount edited and approved by bo (through root), 1 of 2", "2 of 2"):
        assert part in stdout
    assert [line.split()[-1] for line in stdout.splitlines() if '"amount"' in line] == ['"120"}', '"80.10"}']


def test_reject_and_answer_act_on_behalf_of_a_principal(cluster, recibo):
    refund, question = (cluster.wait_for_questions(cluster.start_flow(flow))[0].id for flow in ("refunds", "asks"))
    for command in (("reject", refund), ("answer", question, "3")):
        decision = recibo.run_json(*command, "--as", "ana")["decision"]
        assert (decision["by"], decision["via"]) == ("ana", "root")


# Undo, children and forks


@pytest.mark.parametrize(("outcome", "expected_apply_count"), [("not_applied", 1), ("applied", 0)])
def test_a_failed_undo_is_resolved_with_the_printed_commands(cluster, recibo, tag, outcome, expected_apply_count):
    cluster.target.enqueue_responses(f"{tag}/undo", build_scripted_response("not_applied", retry=False))
    output = recibo("run", "pays", stdin=json.dumps({"tag": tag, "value": "fail"}), code=3).stderr
    assert "undo_failed" in output
    (command,) = (tokens[1:] for tokens in map(str.split, output.splitlines()) if tokens[::3] == ["recibo", outcome])
    stdout = recibo(*command).stdout
    assert ("sent again" if expected_apply_count else "done by hand") in stdout
    assert recibo.run_json(*stdout.partition("with: recibo ")[2].split(), code=1)["undo"] == "done"
    assert len(cluster.target.applied[f"{tag}/undo"]) == expected_apply_count


@pytest.mark.parametrize("command", ["ls", "cancel"])
def test_an_unknown_flow_name_gets_a_suggestion(recibo, command):
    assert "Did you mean 'waits'?" in recibo(command, "--flow", "wiats", code=1).stderr


def test_a_child_is_shown_listed_and_signalled_by_label(cluster, recibo, tag):
    (parent,) = start_labelled_executions(cluster, "parent", tag)
    child = wait_until(lambda: next((call.child_id for call in cluster.fetch_calls(parent)), None))
    stdout = recibo("show", parent).stdout
    assert f"child {child} started" in stdout
    assert parent in recibo(*parse_suggested_command(stdout, "recibo show")).stdout
    assert list_execution_ids(recibo, "--parent", parent) == {child}
    assert "to 1 execution." in recibo("signal", "--label", f"tag={tag}", "--flow", "waits", "go", "7").stdout
    assert cluster.wait_for_output(parent) == {"value": 7}
    assert "nothing was sent" in recibo("signal", "--label", f"tag={tag}", "go", code=1).stderr


def test_a_fork_repeats_an_effect_only_with_repeat_effects(cluster, recibo, tag):
    cluster.wait_for_output(execution := cluster.start_flow("pays", tag=tag))
    (checkpoint,) = (
        line.split()[0] for line in recibo("fork", execution).stdout.splitlines() if line.endswith(" node")
    )
    assert checkpoint in [item["id"] for item in recibo.run_json("fork", execution)["items"]]
    for options, expected_apply_count in (((), 1), (("--repeat-effects",), 2)):
        cluster.wait_for_output(fork := recibo.run_json("fork", execution, checkpoint, *options)["execution_id"])
        assert len(cluster.target.applied[tag]) == expected_apply_count
    assert f"forked as {fork}, repeating effects, by root" in recibo("show", execution).stdout


def test_retry_reuses_the_result_of_a_repeated_effect(cluster, recibo, tag):
    execution = cluster.start_flow("repeats", tag=tag)
    (first_call,) = cluster.wait_for_status(execution, "needs_attention").attention.calls
    assert f"recibo retry {execution} --reuse" in recibo("show", execution).stdout
    recibo("retry", execution, "--reuse")
    cluster.wait_for_output(execution)
    assert len(cluster.target.applied[tag]) == 1
    assert f"retried, reusing the result of {first_call}, by root" in " ".join(recibo("show", execution).stdout.split())


# Filters and bulk operations


def test_ls_filters_by_label_version_and_time(cluster, recibo, tag):
    old, new = (
        cluster.wait_for_status(execution_id, "completed")
        for execution_id in start_labelled_executions(cluster, "echo", tag, 2)
    )
    label_filter, boundary = ("--label", f"tag={tag}"), new.created_at.isoformat()
    assert list_execution_ids(recibo, *label_filter, "--since", "1h", "--until", boundary) == {old.execution_id}
    assert list_execution_ids(recibo, *label_filter, "--since", boundary) == {new.execution_id}
    ids_per_version = [
        list_execution_ids(recibo, *label_filter, "--status", "completed", "--version", version) for version in "12"
    ]
    assert ids_per_version == [{old.execution_id, new.execution_id}, set()]


def test_a_bulk_retry_selects_only_failed_executions(cluster, recibo, tag):
    cluster.target.enqueue_responses(tag, build_scripted_response("fail"))
    (failed,) = start_labelled_executions(cluster, "echo", tag, value="flaky", tag=tag)
    cluster.wait_for_status(failed, "failed")
    cluster.wait_for_output(start_labelled_executions(cluster, "echo", tag)[0])
    assert recibo.run_json("retry", "--label", f"tag={tag}")["items"] == [{"execution_id": failed, "refused": None}]
    cluster.wait_for_output(failed)
