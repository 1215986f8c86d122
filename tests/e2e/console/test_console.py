"""The console in Chromium, and its API routes. The tests are in one file so that they share a mesh and a browser."""

import json
import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from recibo_api.console.site import STATIC_DIRECTORY
from tests.support.dev_server.helpers import run_recibo
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

MARKUP = '<img src=x onerror="document.title=1"><i>&amp;'
LARGE_INTEGER = 123456789012345678901234567890


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press_buttons(page, *names):
    """Activate each button with Enter which, unlike a click, does not wait for animation frames."""
    for name in names:
        expect(get_button(page, name)).to_be_enabled()
        get_button(page, name).press("Enter")


def navigate_to(page, path):
    page.goto(f"{page.url.partition('#')[0]}#{path}")


def trigger_refresh(page):
    """Dispatch `visibilitychange`, as returning to the tab does, so that no test waits for the next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def request_api(mesh, path, principal="root", body=None):
    headers = {"Authorization": f"Bearer token-{principal}"}
    url = f"{mesh.get_replica('api').url}/v1/{path}"
    response = httpx.request("POST" if body else "GET", url, headers=headers, json=body, trust_env=False, timeout=60)
    return response.raise_for_status().json()


def get_card(page, title):
    return page.locator(f".card:has(> h2:text-is('{title}'))")


def run_show_command(mesh, execution_id):
    env = mesh.env | {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"}
    return run_recibo("show", execution_id, cwd=mesh.workspace_directory, env=env, cold_start=False).stdout


def insert_model_requests(mesh, call_id):
    record = {"at": "2026-01-01T00:00:00Z", "attempt": 1, "operation": "chat", "engine": "fast", "seconds": 2.0}
    record |= {"input_tokens": 1000, "output_tokens": 200, "usd": "0.0125"}
    insert_sql = "insert into recibo.model_requests (call_id, id, attempt, digest, record) values (%s, %s, '', '', %s)"
    for request_id in "12":
        mesh.execute_sql(insert_sql, call_id, request_id, json.dumps(record))


def start_and_wait_for_question(mesh, flow, **input):
    return mesh.wait_for_questions(mesh.start_flow(flow, **input))[0]


def test_an_edited_approval_requires_a_second_approver_to_view_the_new_input(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag, value="pay \u202eana\u200b")
    ana_page, bo_page = open_tab("ana"), open_tab("bo", f"/inbox/{question.id}")
    expect(ana_page.get_by_role("navigation")).to_have_text("Inbox")
    assert "token" not in ana_page.url
    expect(ana_page.locator(".workspace")).to_have_text(mesh.name)
    expect(ana_page).to_have_title(f"Inbox · {mesh.name} · Recibo")
    ana_page.get_by_role("link", name=tag).click()
    expected_text = f'order"{tag}"account9007199254740993amount"120.10"rate1.0note"pay U+202EanaU+200B"'
    expect(ana_page.locator(".block > .value")).to_have_text(expected_text)
    expect(ana_page.locator(".facts")).to_contain_text(re.compile("Asked byroot.*Expiresin 3 days.*0 of 2"))
    expect(ana_page.get_by_label("Note")).to_have_value(r'"pay \u202Eana\u200B"')
    for label, text in (("Comment", "Checked the order"), ("Amount", "5"), ("Rate", "2.5")):
        bo_page.get_by_label(label).fill(text)

    invalid_edits = (("Rate", "0.12345678901234567891", "would be rounded"), ("Amount", "1,5", "not a decimal number"))
    for label, text, expected_error in (*invalid_edits, ("Account", "1.5", "whole")):
        ana_page.get_by_label(label).fill(text)
        press_buttons(ana_page, "Approve with edits")
        expect(ana_page.locator("form [role=alert]")).to_contain_text(expected_error)
    for label, text in (("Rate", "1.0"), ("Account", str(LARGE_INTEGER)), ("Amount", "80.100000000000000000001")):
        ana_page.get_by_label(label).fill(text)
    expect(ana_page.locator("form [role=alert]")).to_be_empty()
    expect(ana_page.locator(".changes")).to_contain_text(f"account 9007199254740993 → {LARGE_INTEGER}")
    press_buttons(ana_page, "Approve with edits")
    expect(ana_page.get_by_text("You have approved this.")).to_be_visible()

    trigger_refresh(bo_page)
    expect(get_button(bo_page, "Approve with edits")).to_be_disabled()
    expect(bo_page.locator(".block > .value")).to_have_text(expected_text)
    press_buttons(bo_page, "Show the new input")
    expect(bo_page.locator(".block > .value")).to_contain_text(
        f'account{LARGE_INTEGER}amount"80.100000000000000000001"'
    )
    expect(bo_page.locator(".block .notice")).to_have_text(
        re.compile(f'^account 9007199254740993 → {LARGE_INTEGER}amount "120.10" →')
    )
    expect(bo_page.get_by_label("Comment")).to_have_value("Checked the order")
    expect(bo_page.get_by_label("Amount")).to_have_value("80.100000000000000000001")
    expect(bo_page.get_by_label("Rate")).to_have_value("2.5")
    bo_page.get_by_label("Rate").fill("1.0")
    press_buttons(bo_page, "Approve")
    mesh.wait_for_output(question.execution_id)
    trigger_refresh(ana_page)
    expect(ana_page.locator("article header")).to_have_text("refundClosed")
    expect(ana_page.get_by_role("article")).not_to_contain_text(re.compile("Expires|Reject|another person"))
    (applied,) = mesh.target.applied[tag]
    assert applied.value == question.payload | {"account": LARGE_INTEGER, "amount": "80.100000000000000000001"}
    votes = mesh.fetch_calls(question.execution_id)[0].votes
    assert [(vote.by, vote.comment) for vote in votes] == [("ana", None), ("bo", "Checked the order")]


def test_distinct_values_render_as_distinct_text(open_tab):
    values = [1, "1", [1], "[1]", ["1"], [[1]], {"#1": 1}, {"[": 1}, None, "null", True, "true", [], "[]", {}, "{}"]
    render_script = """async (values) => {
        const { valueView } = await import("/console/parts/value.js");
        const { gist } = await import("/console/lib/format.js");
        return [values.map((value) => valueView(value).textContent), values.map(gist)];
    }"""
    for rendered_texts in open_tab(None).evaluate(render_script, [*values, *({"amount": value} for value in values)]):
        assert len(set(rendered_texts)) == len(rendered_texts), rendered_texts


def test_evidence_with_many_short_rows_is_collapsed(open_tab):
    render_script = """async (evidence) => {
        const { renderEvidence } = await import("/console/parts/evidence.js");
        return renderEvidence({ evidence }).textContent;
    }"""
    text = open_tab(None).evaluate(render_script, [f"line {index}" for index in range(300)])
    assert "line 11" in text and "line 12" not in text and "288 more items" in text


def test_a_vote_carries_the_displayed_revision_and_a_rejection_fails_the_execution(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag)
    page = open_tab("bo", f"/inbox/{question.id}")
    expect(get_button(page, "Approve")).to_be_enabled()
    page.route(f"**/v1/questions/{question.id}", lambda route: route.abort())
    trigger_refresh(page)  # The refresh supersedes any poll in flight, so the page cannot receive the edit.
    request_api(
        mesh, f"questions/{question.id}/answer", "ana", {"answer": {"approved": True, "edits": {"amount": "9"}}}
    )
    press_buttons(page, "Approve")
    expect(page.locator("form [role=alert]")).to_contain_text("revision 1, not 0")
    page.get_by_label("Comment").fill("The amount has changed")
    press_buttons(page, "Reject", "Reject the effect")
    assert mesh.wait_for_status(question.execution_id, "failed").error.category == "rejected"
    assert not mesh.target.applied[tag]


def test_a_rejection_and_cleared_votes_remain_visible_after_a_retry(mesh, open_tab, tag):
    def cast_vote(principal, **answer):
        request_api(mesh, f"questions/{question.id}/answer", principal, {"answer": {"approved": True} | answer})

    question = start_and_wait_for_question(mesh, "refunds", tag=tag)
    cast_vote("bo")
    cast_vote("ana", edits={"amount": "9"})
    cast_vote("ana", approved=False, comment=MARKUP)
    execution_id = mesh.wait_for_status(question.execution_id, "failed").execution_id
    olga_page = open_tab("olga", f"/executions/{execution_id}")
    press_buttons(olga_page, "Retry")
    expect(olga_page.locator("dialog")).to_contain_text("This reopens an approval that was rejected")
    expect(olga_page.locator("dialog")).to_contain_text(f"Rejected by ana: {MARKUP}")
    press_buttons(olga_page, "Retry execution")
    mesh.wait_for_questions(execution_id)
    bo_page = open_tab("bo", f"/inbox/{question.id}")
    expected_votes = [
        "Approvedbo.*cleared by the edit",
        "anaafter editing amount.*by the retry",
        "Rejectedana",
        "Reopened",
    ]
    expect(bo_page.locator(".votes li")).to_contain_text(list(map(re.compile, expected_votes)))
    expect(bo_page.locator(".votes")).to_contain_text(MARKUP)
    expect(bo_page.locator("article header")).to_contain_text("Rejected before")

    for principal in ("bo", "ana"):
        cast_vote(principal, revision=1)
    mesh.wait_for_output(execution_id)
    trigger_refresh(olga_page)
    expected_history = [
        "Approvedana",
        "Approvedbo",
        "Retriedolga",
        "Failed",
        "Rejectedana",
        "Approvedana",
        "Approvedbo",
    ]
    expect(get_card(olga_page, "History").locator("li")).to_contain_text(expected_history)
    expect(get_card(olga_page, "History")).to_contain_text(MARKUP)
    expect(get_card(olga_page, "Progress")).to_contain_text(f"refundSending {MARKUP}")
    assert olga_page.locator("main img").count() == bo_page.locator("main img").count() == 0
    full_page, first_page = (
        request_api(mesh, f"executions/{execution_id}/history?type=question.voted&limit={limit}") for limit in (3, 2)
    )
    second_page = request_api(
        mesh, f"executions/{execution_id}/history?type=question.voted&cursor={first_page['next']}"
    )
    assert (first_page["items"] + second_page["items"], full_page["next"]) == (full_page["items"], None)
    assert re.search(r"✗ refund +rejected by ana", run_show_command(mesh, execution_id))


def test_an_approval_needs_only_the_keyboard(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag)
    request_api(mesh, f"questions/{question.id}/answer", "bo", {"answer": {"approved": True}})
    page = open_tab(None)

    def tab_to(target):
        target.wait_for()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("30 presses of Tab did not focus the target element.")

    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("token-ana\n")
    tab_to(page.get_by_role("link", name=tag))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Amount"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Comment"))
    page.keyboard.type("ok")
    tab_to(get_button(page, "Approve"))
    page.keyboard.press("Enter")
    mesh.wait_for_output(question.execution_id)
    assert mesh.fetch_calls(question.execution_id)[0].decision.comment == "ok"


def test_a_question_form_is_generated_from_its_schema_and_persists_across_a_reload(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "asks", value=f"How do we ship {tag}?")
    page = open_tab("ana", f"/inbox/{question.id}")
    press_buttons(page, "Send answer")
    expect(page.locator("form [role=alert]")).to_have_text("Speed: This needs a value.")
    expect(page.get_by_label("Speed")).to_be_focused()
    expect(page.locator("form")).to_contain_text(re.compile(r'\[1, 2\].*\["a", "b"\].*A date, such as 2027-01-31'))
    expect(page.get_by_label("Door")).to_have_accessible_description(re.compile(re.escape("Must match ^[A-Z]$")))
    page.get_by_label("Speed").select_option("fast")
    page.get_by_label("Insured").select_option("No")
    for label, text in (("Parcels", "0"), ("City", MARKUP), ("Days", f"[1, {LARGE_INTEGER}]")):
        page.get_by_label(label).fill(text)
    page.reload()
    press_buttons(page, "Send answer")
    expect(page.locator("form [role=alert]")).to_contain_text("parcels")
    expect(page.get_by_label("Parcels")).to_be_focused()
    page.get_by_label("Days").fill(f"[1,{LARGE_INTEGER}]")
    expect(page.locator("form [role=alert]")).to_contain_text("parcels")
    page.get_by_label("Parcels").fill("2")
    expect(page.locator("form [role=alert]")).to_be_empty()
    press_buttons(page, "Send answer")
    expect(page).not_to_have_url(re.compile(question.id))
    mesh.wait_for_questions(question.execution_id)
    trigger_refresh(page)
    page.get_by_role("link", name=f"Asked again How do we ship {tag}?").press("Enter")
    expect(page.locator("article .notice")).to_contain_text(
        re.compile(f"Asked again, because.*{re.escape(MARKUP)}", re.DOTALL)
    )
    expect(page.locator(".asked")).to_have_text(f"How do we ship {tag}?")
    page.get_by_label("City").fill("Lima")
    press_buttons(page, "Send answer")
    expected = {
        "speed": "fast",
        "parcels": 2,
        "insured": False,
        "address": {"city": "Lima"},
        "days": [1, LARGE_INTEGER],
    }
    defaults = {"names": [], "by": None, "door": "A", "remark": None}
    assert mesh.wait_for_output(question.execution_id)["value"] == expected | defaults


def test_a_decimal_field_with_a_pattern_is_described_as_a_decimal_number(open_tab):
    description_script = """async (schema) => {
        const { field } = await import("/console/parts/fields.js");
        return field(schema, schema, { label: "Amount" }).element.querySelector("small").textContent;
    }"""
    assert (
        open_tab(None).evaluate(description_script, {"type": "string", "format": "decimal", "pattern": "1"})
        == "A decimal number"
    )


def test_a_text_box_escapes_invisible_characters_and_unescapes_them_on_read(open_tab):
    edit_script = """async (initial) => {
        const { field } = await import("/console/parts/fields.js");
        const { element, read } = field({ type: "string" }, {}, { label: "Note", initial });
        const box = element.querySelector("textarea");
        return [(box.value = box.value.replace("a", "b")), read()];
    }"""
    assert open_tab(None).evaluate(edit_script, "a\u202e\U000e0041") == [r'"b\u202E\uDB40\uDC41"', "b\u202e\U000e0041"]


def test_an_operator_settles_effects_in_doubt(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, *[build_scripted_response("fail", message="The bank hung up")] * 2)
    applied_id, unapplied_id = (
        mesh.wait_for_status(mesh.start_flow("pays", tag=tag), "needs_attention").execution_id for _ in range(2)
    )
    start_and_wait_for_question(mesh, "refunds", tag=tag)
    page = open_tab("olga")
    expect(page.get_by_role("button", pressed=True)).to_contain_text("Needs attention")
    approver_page = open_tab("val")
    expect(approver_page.get_by_role("button", pressed=True)).to_contain_text("For me")
    approver_page.close()
    page.locator(f"a[href$='{applied_id}']").click()
    for evidence in ("The bank hung up", mesh.fetch_calls(applied_id)[0].idempotency_key, tag):
        expect(page.get_by_role("article")).to_contain_text(evidence)
    press_buttons(page, "It was applied")
    page.get_by_label("Tag").fill(tag)
    page.get_by_label("Serial").fill(str(LARGE_INTEGER))
    invalid_body = json.dumps({"outcome": "applied", "output": {"tag": tag, "serial": "one"}})
    page.route("**/resolve", lambda route: route.continue_(post_data=invalid_body), times=1)
    press_buttons(page, "Record as applied")
    expect(page.locator("dialog [role=alert]")).to_have_text(re.compile("^[^{]*serial[^{]*$"))
    press_buttons(page, "Record as applied")
    assert mesh.wait_for_output(applied_id)["value"] == LARGE_INTEGER
    expect(page).not_to_have_url(re.compile(applied_id))
    navigate_to(page, f"/inbox/{unapplied_id}")
    expect(page.get_by_role("button", name="It was not applied")).to_be_visible()
    # Another operator resolves the call as not applied, and the second attempt also ends in doubt.
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    mesh.client.resolve(call_id := mesh.fetch_calls(unapplied_id)[0].id, "not_applied")
    wait_until(lambda: (current_call := mesh.client.call(call_id)).state == "in_doubt" and current_call.attempts == 2)
    press_buttons(page, "Show the new evidence")
    press_buttons(page, "It was not applied", "Record as not applied")
    mesh.wait_for_output(unapplied_id)
    assert [applied_request.execution for applied_request in mesh.target.applied[tag]] == [unapplied_id]


def test_settling_an_effect_of_a_cancelled_execution_warns_that_another_execution_may_send_it(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    mesh.client.cancel(
        execution_id := mesh.wait_for_status(mesh.start_flow("pays", tag=tag), "needs_attention").execution_id
    )
    page = open_tab("olga", f"/executions/{execution_id}")
    page.get_by_role("link", name="Settle").press("Enter")
    expect(page.get_by_role("article")).to_be_focused()
    for selector in (f".entry[href$='{execution_id}']", "article"):
        expect(page.locator(selector)).to_contain_text("The execution was cancelled.")
    press_buttons(page, "It was not applied")
    expect(page.locator("dialog")).to_contain_text(re.compile("won't send it again.*business key.*a second time"))
    press_buttons(page, "Record as not applied")
    wait_until(lambda: mesh.fetch_calls(execution_id)[0].state == "cancelled")
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_the_console_describes_a_fork_and_marks_its_reused_effects(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    execution_id = mesh.wait_for_status(mesh.start_flow("pays-and-reviews", tag=tag), "failed").execution_id
    wait_until(
        lambda: mesh.execute_sql(
            "select 1 from recibo.executions where id = %s and not needs_finalization", execution_id
        )
    )
    (payment_call, _), page = mesh.fetch_calls(execution_id), open_tab("olga", f"/executions/{execution_id}")
    press_buttons(page, "Fork")
    page.get_by_label("From").select_option(label="Step 1: before send")
    page.get_by_label("afresh").check()
    expect(page.locator("dialog")).to_contain_text("is applied a second time")
    expect(page.locator("dialog")).not_to_contain_text(re.compile("reuses|retried"))
    page.get_by_label("afresh").uncheck()
    expect(page.locator("dialog")).to_contain_text(re.compile("reuses the effects.*can't be retried"))
    press_buttons(page, "Fork execution")
    expect(page).not_to_have_url(re.compile(execution_id))
    mesh.wait_for_output(fork_id := page.url[-28:])
    trigger_refresh(page)
    row = page.locator(".call").first
    expect(row.locator("summary")).to_contain_text(re.compile("^payNothing was sent.*Reused"))
    row.locator("summary").press("Enter")
    expect(row).to_contain_text(f"Nothing was sent. This reuses the result of call {payment_call.id}")
    expect(row).not_to_contain_text(re.compile("Idempotency key|Settled by"))
    stdout = run_show_command(mesh, fork_id)
    assert re.search(f"reused: nothing was sent\n.*Result of +{payment_call.id}", stdout, re.DOTALL)
    assert "Settled by" not in stdout and len(mesh.target.list_handler_requests(f"{tag}-pay")) == 1

    assert (
        f"recibo fork {execution_id}" in (stdout := run_show_command(mesh, execution_id))
        and "recibo retry" not in stdout
    )

    row.get_by_role("link", name=payment_call.id).press("Enter")
    expect(page.locator(".call[open]")).to_contain_text(f"Idempotency key{payment_call.idempotency_key}")
    expect(page.locator(".call[open] summary")).to_be_in_viewport()
    expect(page.get_by_text("It can't be retried")).to_be_visible()
    expect(page.locator(".heading button")).to_have_text(["Fork"])


def test_the_call_of_a_cancelled_child_shows_its_failure_category(mesh, open_tab, tag):
    mesh.target.enqueue_responses(f"{tag}-child", gate := Gate())
    execution_id = mesh.start_flow("loop-and-join", tag=tag, value=1)
    mesh.client.cancel(gate.wait_until_reached().execution)
    gate.open()
    mesh.wait_for_status(execution_id, "failed")
    page = open_tab("vic", f"/executions/{execution_id}")
    expect(page.locator(".call", has_text="child · ").locator(".badge")).to_have_text("Failed: cancelled")


def test_an_operator_retries_forks_and_cancels(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up", message="No such merchant"))
    execution_id = mesh.wait_for_status(mesh.start_flow("reviews", tag=tag), "failed").execution_id
    page = open_tab("olga", f"/executions/{execution_id}")
    expect(page.locator(".node.current text")).to_have_text("first")
    assert (
        page.get_by_role("link", name="Trace")
        .get_attribute("href")
        .endswith(mesh.client.execution(execution_id).trace_id)
    )
    press_buttons(page, "Retry", "Retry execution")
    expect(get_card(page, "History")).to_contain_text("Retriedolga")
    mesh.wait_for_output(execution_id)
    trigger_refresh(page)
    expect(page.locator(".heading .badge")).to_have_text("Completed")

    mesh.target.enqueue_responses(tag, gate := Gate())
    press_buttons(page, "Fork")
    page.get_by_label("From").select_option(label="Step 2: before second")
    press_buttons(page, "Fork execution")
    fork_id = gate.wait_until_reached().execution
    expect(page).to_have_url(re.compile(fork_id))
    expect(page.locator(".node.current text")).to_have_text("second")
    press_buttons(page, "Cancel", "Cancel execution")
    expect(page.locator(".heading .badge")).to_have_text("Cancelled")
    expect(get_card(page, "History")).to_contain_text("Cancelledolga")
    assert page.evaluate("document.activeElement !== document.body")
    assert mesh.client.execution(fork_id).forked_from == execution_id
    gate.open()


def replace_orchestrator(mesh, **env):
    """Stop every orchestrator, then start one with `env` in its environment."""
    for replica in mesh.services["orchestrator"]:
        replica.stop()
    mesh.start("orchestrator", env=env)


@pytest.mark.slow
def test_an_operator_releases_a_diverged_execution(mesh, open_tab, tag):
    execution_id = mesh.start_flow("diverges", tag=tag)
    wait_until(lambda: len(mesh.fetch_calls(execution_id)) == 2)
    replace_orchestrator(mesh)
    mesh.client.signal(execution_id, "go")
    mesh.wait_for_status(execution_id, "needs_attention")
    page = open_tab("olga", f"/inbox/{execution_id}")
    expect(get_button(page, "Retry")).to_be_in_viewport()
    expect(page.get_by_role("article")).not_to_contain_text(re.compile("`|recibo retry|Fork"))
    press_buttons(page, "Retry")
    page.get_by_label("Release it").check()
    press_buttons(page, "Retry execution")
    mesh.wait_for_output(execution_id)
    assert len(mesh.target.applied[tag]) == 3
    navigate_to(page, f"/executions/{execution_id}")
    expected_history = ["Releasedolga", "A node ran again", "Signalledrootwith go"]
    expect(get_card(page, "History").locator("li")).to_contain_text(expected_history)
    expect(page.locator(".graph")).to_contain_text("send · 4 calls")


@pytest.mark.slow
def test_an_operator_reuses_a_result_or_applies_a_repeated_effect_again(mesh, open_tab, tag):
    execution_id = mesh.start_flow("repeats", tag=tag)
    for label, call_count in (("Reuse the result", 1), ("Apply it again", 2)):
        wait_until(lambda expected=call_count: len(mesh.fetch_calls(execution_id)) == expected)
        mesh.wait_for_status(execution_id, "needs_attention")
        page = open_tab("olga", f"/inbox/{execution_id}")
        press_buttons(page, label)
        press_buttons(page, "Retry execution")
    mesh.wait_for_output(execution_id)
    assert len(mesh.target.applied[tag]) == 2
    navigate_to(page, f"/executions/{execution_id}")
    expect(get_card(page, "History")).to_contain_text("reusing the earlier result")


@pytest.mark.slow
def test_an_operator_moves_an_execution_whose_graph_has_changed(mesh, open_tab, tag):
    mesh.wait_until_parked(execution_id := mesh.start_flow("grows", tag=tag))
    mesh.wait_until_parked(draining_id := mesh.start_flow("grows", tag=tag))
    assert mesh.client.execution(draining_id).moves_to is None
    old_replicas = list(mesh.services["orchestrator"])
    mesh.start("orchestrator", env={"ADD_REVIEW_NODE": "1"})
    page = open_tab("olga", f"/executions/{draining_id}")
    expect(page.locator(".notice")).to_contain_text("This is on version 1. The flow's graph has changed")
    expect(page.locator(".heading .badge")).to_have_text("Waiting")
    press_buttons(page, "Move", "Move execution")
    expect(page.locator(".heading button")).to_have_text(["Cancel"])

    for replica in old_replicas:
        replica.stop()
    mesh.wait_for_status(execution_id, "needs_attention")
    navigate_to(page, f"/executions/{execution_id}")
    page.get_by_role("link", name="What to do").press("Enter")
    expect(page.locator("article h2")).to_have_text("Graph has changed")
    press_buttons(page, "Move", "Move execution")
    expect(page).not_to_have_url(re.compile(execution_id))
    mesh.client.signal(execution_id, "go")
    assert len(mesh.wait_for_output(execution_id)["results"]) == 1
    navigate_to(page, f"/executions/{execution_id}")
    expect(get_card(page, "History")).to_contain_text("Movedolgato version")


@pytest.mark.slow
def test_an_operator_sees_a_key_cycle_breaks_it_and_releases_the_undone_key(mesh, open_tab, tag):
    mesh.start("give-back")
    keys = [f"{tag}-a", f"{tag}-b"]
    first_id, second_id = (mesh.start_flow("takes-keys", tag=tag, value=key_order) for key_order in (keys, keys[::-1]))
    for execution_id in (first_id, second_id):
        wait_until(lambda execution_id=execution_id: len(mesh.fetch_calls(execution_id)) == 2)
    for execution_id in (first_id, second_id):
        mesh.client.signal(execution_id, "go")
    wait_until(lambda: mesh.client.execution(first_id).attention)
    page = open_tab("olga", f"/executions/{first_id}?call={mesh.fetch_calls(first_id)[-1].id}")
    expect(page.locator("main")).to_contain_text("Deadlock on business keys")
    expect(page.locator(".call[open]")).to_contain_text(
        f"waits for the result of call {mesh.fetch_calls(second_id)[0].id}"
    )
    other_operator_page = open_tab("otto", f"/inbox/{first_id}")
    expect(other_operator_page.locator("article")).to_contain_text("needs the role operator for the flow takes-keys")
    expect(other_operator_page.locator("article button")).to_have_count(0)
    mesh.client.cancel(first_id)
    wait_until(lambda: mesh.client.execution(first_id).undo == "done")
    call_path = f"/executions/{first_id}?call={mesh.fetch_calls(first_id)[0].id}"
    navigate_to(other_operator_page, call_path)
    expect(other_operator_page.locator(".call[open]")).to_contain_text("until an operator releases it")
    expect(other_operator_page.get_by_role("button", name="Release key")).to_have_count(0)
    other_operator_page.close()
    navigate_to(page, call_path)
    press_buttons(page, "Release key", "Release the key")
    wait_until(lambda: mesh.fetch_calls(first_id)[0].key_released_by == "olga")
    trigger_refresh(page)
    expect(page.locator(".call[open]")).to_contain_text("olga released the business key")
    expect(get_card(page, "History")).to_contain_text("Key releasedolga")


@pytest.mark.slow
def test_an_operator_retries_a_failed_undo_and_then_records_a_manual_undo(mesh, open_tab, tag):
    mesh.start("give-back")
    mesh.target.enqueue_responses(
        f"{tag}-undo", *[build_scripted_response("not_applied", retry=False, message=MARKUP)] * 2
    )
    execution_id = mesh.start_flow("undoes", tag=tag)
    wait_until(lambda: len(mesh.fetch_calls(execution_id)) == 2)
    mesh.client.cancel(execution_id)
    page = open_tab("olga", f"/executions/{execution_id}")
    expect(page.locator(".facts")).to_contain_text("Undostuck")
    assert re.search("Undo +stuck", run_show_command(mesh, execution_id))
    page.get_by_role("link", name="Settle").click()
    press_buttons(page, "Send it again", "Send the undo")
    wait_until(lambda: (undo := mesh.fetch_calls(execution_id)[-1]).attempts == 2 and undo.alert)
    page = open_tab("olga", f"/inbox/{execution_id}")
    press_buttons(page, "I undid it myself", "Record as undone")
    wait_until(lambda: mesh.client.execution(execution_id).undo == "done")
    navigate_to(page, f"/executions/{execution_id}")
    expected_history = ["Settledolgaas applied", MARKUP, "Settledolgaas not applied", MARKUP, "Cancelledroot"]
    expect(get_card(page, "History").locator("li")).to_contain_text(expected_history)
    page.get_by_text("Undone by hand").click()
    expect(page.locator(".call[open]")).to_contain_text(re.compile("olga undid it by hand.*Settled byolga", re.DOTALL))
    assert re.search("failed +then undone by hand.*Settled by +olga", run_show_command(mesh, execution_id), re.DOTALL)
    assert not mesh.target.applied[f"{tag}-undo"]


def test_executions_are_found_by_filters_and_new_ones_appear(mesh, open_tab, tag):
    def start_execution(flow, **options):
        return mesh.client.start(flow, {"tag": tag, "value": 1}, labels={"shop": tag}, **options).execution_id

    completed_id = start_execution("reviews", conversation_id=f"chat-{tag}")
    mesh.wait_for_output(completed_id)
    page = open_tab("vic", f"/executions?search=shop%3D{tag}")
    flow_cells = page.locator("td[data-name=Flow]")
    expect(flow_cells).to_have_text(["reviews"])
    mesh.wait_for_questions(waiting_id := start_execution("asks"))
    expect(flow_cells).to_have_text(["asks", "reviews"])
    for label, choice, expected_flow in (("Status", "Waiting", "asks"), ("Flow", "reviews", "reviews")):
        page.get_by_label(label).select_option(label=choice)
        expect(flow_cells).to_have_text([expected_flow])
        page.get_by_label(label).select_option(label="Any")
    for text, expected_flow in ((waiting_id, "asks"), (f"chat-{tag}", "reviews")):
        page.get_by_label("Search").fill(text)
        expect(flow_cells).to_have_text([expected_flow])
    expected_messages = {"shop=": "or whole labels", "…0123456789ab": "ends with", "=": "or whole labels"}
    for text, expected_message in (expected_messages | {f"shop={tag} region=eu": "Put a comma between labels"}).items():
        page.get_by_label("Search").fill(text)
        expect(page.locator(".empty")).to_contain_text(expected_message)
    page.get_by_label("Search").fill(f"chat-{tag}")
    expect(flow_cells).to_have_text(["reviews"])
    page.get_by_label("Started").select_option("between")
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    expect(page.get_by_text("No execution matches")).to_be_visible()
    navigate_to(page, f"/executions/{waiting_id}")
    expect(page.locator(".call")).to_contain_text("Waits for an answer")
    expect(get_button(page, "Cancel")).to_have_count(0)
    for conversation in (f"shop={tag}", f"{tag}=="):  # The first id also matches these executions' label.
        execution_id = start_execution("pays", conversation_id=conversation)
        navigate_to(page, f"/executions/{execution_id}")
        page.get_by_role("link", name=conversation).press("Enter")
        expect(page.locator("td a.id")).to_have_text([f"…{execution_id[-8:]}"])
    navigate_to(page, f"/executions?search={tag}%3D%3D")
    expect(page.get_by_label("Search")).to_have_value(f"{tag}==")
    expect(flow_cells).to_have_text(["pays"])


def test_a_fan_out_is_paginated_and_grouped_and_shows_its_usage(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = mesh.start_flow("fans-out", tag=tag, value=60)
    blocked_request = gate.wait_until_reached()
    wait_until(lambda: sum(call.state == "completed" for call in mesh.fetch_calls(execution_id)) == 59)
    insert_model_requests(mesh, blocked_request.call)
    page = open_tab("vic", f"/executions/{execution_id}")
    expect(page.locator(".facts")).to_contain_text("Calls60Tokens2,400Cost$0.0250")
    expect(page.locator(".call")).to_have_count(50)
    page.set_viewport_size({"width": 1280, "height": 400})
    press_buttons(page, "Later")
    expect(page.locator(".call")).to_have_count(10)
    expect(page.locator(".call").first).to_be_in_viewport()
    page.get_by_role("button", name="1 running").click()
    expect(page.locator(".call")).to_have_count(1)
    page.locator("summary").click()
    expect(page.locator(".call")).to_contain_text(re.compile(f"value{blocked_request.value}.*fast1,000200\\$0.01252 s"))
    gate.open()


def test_a_graph_marks_the_branch_that_a_join_waits_for(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-child", gate := Gate())
    execution_id = mesh.start_flow("loop-and-join", tag=tag, value=1)
    gate.wait_until_reached()
    wait_until(lambda: request_api(mesh, f"executions/{execution_id}/graph")["pending"] == ["child"])
    gate.open()
    mesh.wait_for_output(execution_id)
    graph = request_api(mesh, f"executions/{execution_id}/graph")
    assert (graph["pending"], graph["visited"]) == ([], ["plan", MARKUP, "child", "gather"])
    assert {"source": "gather", "target": "plan", "conditional": True} in graph["edges"]
    call = request_api(mesh, "capabilities/work/calls", body={"input": {"tag": tag}})
    assert not any(request_api(mesh, f"executions/{call['execution_id']}/graph").values())


def test_markup_in_every_user_controlled_field_is_rendered_as_text(mesh, open_tab, tag):
    def start_execution(flow, name, **body):
        body |= {"input": {"tag": f"{tag}{name}", "value": {MARKUP: [MARKUP]}}, "labels": {MARKUP: MARKUP}}
        return request_api(mesh, f"flows/{flow}/executions", body=body | {"on_behalf_of": MARKUP})["execution_id"]

    def assert_markup_is_text(selector, occurrence_count):
        expect(page.locator(selector)).to_contain_text(
            re.compile(f"({re.escape(MARKUP)}.*){{{occurrence_count}}}", re.DOTALL)
        )
        assert page.locator("main img, main i").count() == 0

    mesh.target.enqueue_responses(f"{tag}doubt", build_scripted_response("fail", message=MARKUP))
    mesh.target.enqueue_responses(f"{tag}fail", build_scripted_response("give_up", message=MARKUP))
    execution_ids = [
        start_execution("refunds", MARKUP),
        start_execution("asks", ""),
        start_execution("pays", "doubt"),
        start_execution("reviews", "fail"),
    ]
    parent_id = start_execution("loop-and-join", "", conversation_id=MARKUP)
    approval, question = mesh.wait_for_questions(execution_ids[0])[0], mesh.wait_for_questions(execution_ids[1])[0]
    vote = {"answer": {"approved": True, "comment": MARKUP}, "on_behalf_of": f"2{MARKUP}"}
    request_api(mesh, f"questions/{approval.id}/answer", body=vote)
    for item_id, status in (
        (execution_ids[2], "needs_attention"),
        (execution_ids[3], "failed"),
        (parent_id, "completed"),
    ):
        mesh.wait_for_status(item_id, status)
    page = open_tab("root", "/inbox")
    for list_name in ("Needs attention", "For me"):
        page.get_by_role("button", name=list_name).press("Enter")
        expect(page.get_by_role("button", pressed=True)).to_contain_text(list_name)
        assert_markup_is_text(".list", 1)
    for item_id, occurrence_count in ((approval.id, 6), (question.id, 6), (execution_ids[2], 5)):
        navigate_to(page, f"/inbox/{item_id}")
        expect(page.locator(f"article a[title='{item_id[:28]}']")).to_be_visible()
        assert_markup_is_text("article", occurrence_count)
    navigate_to(page, f"/executions/{execution_ids[3]}")
    page.locator("summary").click()
    assert_markup_is_text(".call", 4)
    insert_model_requests(mesh, mesh.fetch_calls(parent_id)[0].id)
    navigate_to(page, f"/executions/{parent_id}")
    expect(page.locator(".facts")).to_contain_text("Tokens, with children2,400Cost, with children")
    assert_markup_is_text(".graph", 1)
    assert_markup_is_text(".executions", 2)
    assert_markup_is_text(".facts", 4)
    assert_markup_is_text(".card:has(> h2:text-is('Input'))", 2)
    press_buttons(page, "Fork")
    assert_markup_is_text("dialog", 1)
    navigate_to(page, f"/executions?flow={MARKUP.partition('&')[0]}")
    expect(page.get_by_label("Flow")).to_have_value(MARKUP.partition("&")[0])
    page.get_by_label("Flow").select_option(label="Any")
    assert_markup_is_text("table", 15)


def test_oidc_sign_in_returns_to_the_requested_page_and_refreshes_an_expired_token(mesh, open_tab, issuer, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag)
    page = open_tab(None)
    navigate_to(page, f"/inbox/{question.id}")
    issuer.next_login_claims = None
    press_buttons(page, "Continue with single sign-on")
    expect(page.get_by_role("alert")).to_contain_text("access_denied")
    issuer.next_login_claims = {"sub": MARKUP, "roles": ["officer"]}
    press_buttons(page, "Continue with single sign-on")
    expect(page.locator(".caller")).to_have_text(f"oidc:{MARKUP} officer")
    assert page.url == f"{mesh.get_replica('api').url}/#/inbox/{question.id}"

    replace_token_script = (
        "token => sessionStorage.tokens = JSON.stringify({...JSON.parse(sessionStorage.tokens), token})"
    )
    page.evaluate(replace_token_script, issuer.issue_jwt(exp=time.time() - 60))
    press_buttons(page, "Approve")
    assert wait_until(lambda: mesh.client.call(question.id).votes)[0].by == f"oidc:{MARKUP}"
    expect(page.locator("#toasts")).to_contain_text("is counted")
    press_buttons(page, "Sign out")
    assert page.evaluate("sessionStorage.length") == 0
    page.goto(f"{mesh.get_replica('api').url}/?code=1&state=2")
    expect(page.get_by_role("alert")).to_contain_text("didn't start in this tab")


def test_an_unknown_token_is_rejected_and_a_question_is_hidden_from_other_roles(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag)
    page = open_tab("nobody")
    expect(page.get_by_role("alert")).to_have_text("The token is not known.")
    navigate_to(page, "token=token-cy")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    navigate_to(page, f"/inbox/{question.id}")
    expect(page.get_by_role("article")).to_contain_text("not for your roles")


def test_capability_history_counts_calls_and_renders_a_chart(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"), build_scripted_response("give_up"))
    mesh.wait_for_status(mesh.start_flow("reviews", tag=tag), "failed")
    mesh.wait_for_output(mesh.start_flow("reviews", tag=tag))
    event_count_sql = (
        "select count(*) from recibo.expanded_events e join recibo.calls c on c.id = call_id "
        "where name = 'work' and type = %s"
    )

    def get_periods_if_totals_match(minutes=60):
        periods = request_api(mesh, f"capabilities/work/history?minutes={minutes}")["periods"]
        totals = {state: sum(period[state] for period in periods) for state in ("completed", "failed")}
        return (
            totals == {state: mesh.execute_sql(event_count_sql, f"call.{state}")[0][0] for state in totals} and periods
        )

    periods = wait_until(get_periods_if_totals_match)
    assert len(periods) == len(get_periods_if_totals_match(10_080)) == 60
    assert sum(period["failed_attempts"] - period["failed"] for period in periods) >= 1
    assert all(period["p95_seconds"] and period["mean_seconds"] for period in periods if period["completed"])
    assert max(period["workers"] for period in periods) == 1
    page = open_tab("vic", "/capabilities/work")
    expect(page.get_by_role("row", name="work Specialist 1")).to_be_visible()
    expect(page.get_by_role("img", name=re.compile("Attempts and Calls: at most [1-9]"))).to_be_visible()


def test_no_page_overflows_a_360_pixel_viewport(mesh, open_tab, tag):
    question = start_and_wait_for_question(mesh, "refunds", tag=tag, value={"long": "x" * 300})
    page = open_tab("root", "/inbox")
    page.set_viewport_size({"width": 360, "height": 740})
    selectors_by_path = {
        f"/inbox/{question.id}": ".value",
        "/executions": "td",
        f"/executions/{question.execution_id}": ".call",
    }
    for path, selector in (selectors_by_path | {"/capabilities": ".bars"}).items():
        navigate_to(page, path)
        page.locator(selector).first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.locator(".filters select").evaluate_all("all => all.every((select) => select.offsetWidth > 140)")


def test_random_graphs_have_no_overlapping_nodes_and_random_numbers_round_trip(open_tab):
    check_script = """async () => {
        const { layOut } = await import("/console/lib/layers.js");
        const { parse, stringify } = await import("/console/lib/json.js");
        let seed = 1;
        const randomInt = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
        const randomDigits = () =>
            1 + randomInt(9) + Array.from({ length: randomInt(30) }, () => randomInt(10)).join("");
        const failures = [];
        for (let round = 0; round < 300; round++) {
            const names = Array.from({ length: 2 + randomInt(12) }, (_, index) => `n${index}`);
            const randomIndex = () => randomInt(names.length - 1);
            const randomEdge = () => ({ source: names[randomIndex()], target: names[1 + randomIndex()] });
            const edges = Array.from({ length: randomInt(30) }, randomEdge);
            const { places, left, height } = layOut(names, edges, () => 60);
            const nodes = [...places.values()];
            const hasNoOverlap = (a) => nodes.every((b) => a === b || a.y !== b.y || Math.abs(a.x - b.x) >= 60);
            if (!nodes.every((a) => hasNoOverlap(a) && Math.abs(a.x) + 30 <= -left && a.y < height)) {
                failures.push(edges);
            }
            const numbers = `${randomDigits()},-${randomDigits()}.${randomDigits()}0`;
            const text = `{"__proto__":[${numbers},"${randomDigits()}",1e-0${randomInt(9)}]}`;
            if (stringify(parse(text)) !== text) failures.push(text);
        }
        return failures;
    }"""
    assert open_tab(None).evaluate(check_script) == []


def test_static_files_need_no_token_and_have_a_strict_content_security_policy(mesh, issuer):
    with httpx.Client(base_url=mesh.get_replica("api").url, trust_env=False) as anonymous_client:
        headers = anonymous_client.get("/").headers
        assert anonymous_client.get("/console/main.js", headers={"If-None-Match": headers["ETag"]}).status_code == 304
        assert [anonymous_client.get(path).status_code for path in ("/console/site.py", "/v1/me")] == [401, 401]
    policy = dict(directive.split(" ", 1) for directive in headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["script-src"], policy["frame-ancestors"]) == ("'none'", "'self'", "'none'")
    assert policy["connect-src"] == f"'self' {issuer.url.removesuffix('/realm')}"
    assert not [
        file for file in STATIC_DIRECTORY.rglob("*.js") if re.search(r"(inner|outer|Adjacent)HTML", file.read_text())
    ]
