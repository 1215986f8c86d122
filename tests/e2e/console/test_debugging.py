"""Starting, inspecting and forking an execution in Chromium. tests/integration/debugging covers the API's rules."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import debugging
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.fake_external_service import build_scripted_response


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(debugging.__path__[0], "flows.py"), env=LONG_LEASE_ENV) as cluster:
        cluster.start()
        yield cluster


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def wait_for_new_execution(page, previous_id=None):
    expect(page).to_have_url(re.compile(f"/executions/(?!{previous_id})[0-9a-f]{{28}}$"))
    return page.url[-28:]


def refresh_page(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def get_card(page, title):
    return page.locator(f".card:has(> h2:text-is('{title}'))")


def test_a_developer_starts_inspects_and_forks_a_flow_by_keyboard_on_a_phone(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up", message="No such merchant"))
    page = open_tab("olga", "/start?flow=payment")
    page.set_viewport_size({"width": 390, "height": 720})
    page.get_by_label("Tag").fill(tag)
    page.get_by_label("Amount").fill("40")
    press_button(page, "Start flow")
    source_id = wait_for_new_execution(page)
    mesh.wait_for_status(source_id, "failed")
    refresh_page(page)
    expect(get_card(page, "Traceback")).to_contain_text(
        re.compile("handler of work.*No such merchant.*node review.*await delegate", re.DOTALL)
    )

    press_button(page, "price: completed")
    step = page.locator(".step:has([aria-expanded=true])")
    expect(step).to_contain_text(re.compile("amount changedBefore40After41"))
    expect(step.get_by_role("button").first).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    press_button(page, "Fork")
    page.get_by_label("Change the state").press("Space")
    page.get_by_label("State update").fill(json.dumps({"log": ["edited"]}))
    press_button(page, "Fork execution")
    assert mesh.wait_for_output(wait_for_new_execution(page, source_id))["log"] == ["paid 41", "edited", "review"]
    expect(get_card(page, "Fork")).to_contain_text(
        re.compile("Step 3: review.*olga.*Changedlog.*Inherited from earlier stepspay")
    )


def test_a_changed_input_is_edited_in_the_form_of_its_schema(mesh, open_tab, tag):
    mesh.wait_for_output(source_id := mesh.start_flow("payment", tag=tag, amount=40))
    page = open_tab("olga", f"/executions/{source_id}")
    press_button(page, "Fork")
    page.get_by_label("From").select_option(label="The start")
    page.get_by_label("Change the input").check()
    expect(page.get_by_label("Tag")).to_have_value(tag)
    page.get_by_label("Amount").fill("70")
    page.get_by_label("Edit as JSON").check()
    assert json.loads(page.get_by_label("Input", exact=True).input_value()) == {"tag": tag, "amount": 70}
    page.get_by_label("Edit as JSON").uncheck()
    expect(page.get_by_label("Amount")).to_have_value("70")
    press_button(page, "Fork execution")
    fork_id = wait_for_new_execution(page, source_id)
    assert "71" in mesh.wait_for_status(fork_id, "needs_attention").attention.message
    refresh_page(page)
    expect(page.locator(".step > button")).to_have_text(["Step 2sendStopped", "Step 1price", "Step 0start"])
    expect(get_card(page, "Fork")).to_contain_text("Effect policyReuse recorded results")
    expect(get_card(page, "Fork")).not_to_contain_text("Reused")
    page = open_tab("olga", f"/inbox/{fork_id}")
    expect(page.get_by_role("article")).to_contain_text(re.compile("Input of the blocked request for pay.*71"))
    expect(page.get_by_text("These calls were recorded before the fork. They are not its new request.")).to_be_visible()


def test_a_recovered_node_shows_its_traceback_and_a_failed_row_shows_its_message(mesh, open_tab, tag):
    execution_id = mesh.wait_for_status(mesh.start_flow("handled-error", tag=tag), "waiting").execution_id
    page = open_tab("olga", f"/executions/{execution_id}")
    expect(get_card(page, "Traceback")).to_contain_text(re.compile("node risky, step 1.*The card has", re.DOTALL))
    mesh.wait_for_status(mesh.start_flow("failing-join", tag=tag), "failed")
    page = open_tab("olga", "/executions")
    expect(page.locator("tr", has_text="failing-join")).to_contain_text("Graph error: ValueError: The card has")


def test_a_failed_child_offers_only_the_retry_of_its_parent(mesh, open_tab, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    parent_id = mesh.wait_for_status(mesh.start_flow("parent", tag=tag, log=["payment"]), "failed").execution_id
    page = open_tab("olga", f"/executions/{mesh.fetch_calls(parent_id)[0].child_id}")
    expect(page.locator(".heading button")).to_have_text(["Retry parent"])
    press_button(page, "Retry parent")
    expect(page.get_by_role("dialog")).to_contain_text("Retry the parent and this child?")
    press_button(page, "Retry execution")
    expect(page.locator("dialog")).to_have_count(0)
    mesh.wait_for_output(parent_id)
