"""The inbox in Chromium: what only a browser can show."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV
from tests.support.in_process_cluster import InProcessCluster
from tests.support.inbox.helpers import FLOWS, WORKERS, create_effects_in_doubt, open_question

PHONE_VIEWPORT = {"width": 390, "height": 720}
EVIDENCE = {"summary": "<b>Matches</b> the purchase order", "risk": 0.12, "document": "clause " * 500}
# The test supplies each event's time, so that a slow machine can't split a gesture.
GESTURE_SCRIPT = """async ([eventType, init]) => {
    const { button } = await import("/console/parts/widgets.js");
    const startTime = performance.now() - 1;
    let clickCount = 0;
    const dispatch = (target, event, timeStamp) =>
        target.dispatchEvent(Object.defineProperty(event, "timeStamp", { value: timeStamp }));
    const press = (target, timeStamp, options) => {
        const EventClass = eventType === "keydown" ? KeyboardEvent : PointerEvent;
        dispatch(target, new EventClass(eventType, { ...init, ...options, bubbles: true }), timeStamp);
        dispatch(target, new MouseEvent("click", { bubbles: true, cancelable: true }), timeStamp);
        return clickCount;
    };
    press(document.body, startTime);
    const control = document.body.appendChild(button("Pay", () => clickCount++));
    await Promise.resolve();
    return [press(control, startTime + 300, { repeat: true }), press(control, performance.now() + 1000)];
}"""


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, nats):
    directory = tmp_path_factory.mktemp("cluster")
    with InProcessCluster(directory, postgres.url, nats.url, FLOWS, workers=WORKERS, env=LONG_LEASE_ENV) as cluster:
        cluster.start(*CORE_SERVICES, "pay", "transfer")
        yield cluster


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def search_inbox(page, text, expected_count):
    page.get_by_label("Search").fill(text)
    expect(page.locator(".entry")).to_have_text([re.compile(text)] * expected_count)


def test_a_gesture_that_began_before_a_button_was_drawn_does_not_activate_it(open_tab):
    page = open_tab(None)
    page.get_by_label("Token").wait_for()
    for gesture in (["pointerdown", {"clientX": 50, "clientY": 600}], ["keydown", {"key": "Enter"}]):
        assert page.evaluate(GESTURE_SCRIPT, gesture) == [0, 1], gesture


def test_an_approver_on_a_phone_keeps_the_position_and_goes_on_to_the_next_item(mesh, open_tab, tag):
    ids = [open_question(mesh, "transfers", f"{tag}-{n}", EVIDENCE, labels={"region": "eu"}) for n in range(8)]
    page = open_tab("ana")
    page.set_viewport_size(PHONE_VIEWPORT)
    search_inbox(page, tag, 8)
    expect(get_button(page, "For me (8)")).to_have_attribute("aria-pressed", "true")
    row = page.locator(f".entry[href$='{ids[6]}']")
    row.focus()
    scroll_y = page.evaluate("scrollY")
    row.press("Enter")
    article = page.get_by_role("article")
    expect(article).to_contain_text(re.compile(f"Flowtransfers.*region=eu.*{EVIDENCE['summary']}"))
    expect(article.get_by_role("button", name="more characters")).to_be_visible()
    page.get_by_role("link", name="← Inbox").press("Enter")
    expect(row).to_be_focused()
    assert page.evaluate("scrollY") == scroll_y > 0

    row.press("Enter")
    get_button(page, "Reject").press("Enter")
    get_button(page, "Reject the effect").press("Enter")
    expect(page.locator("dialog [role=alert]")).to_have_text("Enter a reason.")
    page.get_by_label("Reason").fill("Duplicate")
    get_button(page, "Reject the effect").press("Enter")
    expect(article).to_contain_text(re.compile(rf"You rejected transfer \(.*{tag}-6.*This is the next item.*{tag}-7"))
    assert mesh.client.call(ids[6]).decision.comment == "Duplicate"
    page.evaluate("document.documentElement.style.fontSize = '200%'")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    page.go_back()
    get_button(page, "My decisions").press("Enter")
    expect(page.locator(".entry").first).to_contain_text(re.compile(f"Rejected.*{tag}-6.*You rejected"))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_the_focus_returns_to_the_opened_row_while_a_search_has_no_response(mesh, open_tab, tag):
    ids = [open_question(mesh, "transfers", f"{tag}-{n}") for n in range(2)]
    page = open_tab("ana")
    search_inbox(page, tag, 2)
    row = page.locator(f".entry[href$='{ids[1]}']")
    page.set_viewport_size(PHONE_VIEWPORT)
    row.press("Enter")
    expect(page.get_by_role("article")).to_contain_text(f"{tag}-1")
    search_pattern = re.compile("search=unanswered")
    page.route(search_pattern, lambda route: route.abort())
    with page.expect_request(search_pattern):  # Equivalent to a debounced search that starts after the row opens.
        page.get_by_label("Search").evaluate(
            "field => { field.value = 'unanswered'; field.dispatchEvent(new Event('input', { bubbles: true })); }"
        )
    page.get_by_role("link", name="← Inbox").press("Enter")
    expect(row).to_be_focused()


def test_an_approver_whose_reply_was_lost_is_told_that_their_vote_paid(mesh, open_tab, tag):
    def drop_response(route):
        route.fetch()
        route.abort()

    question_id = open_question(mesh, "transfers", tag)
    page = open_tab("bo", f"/inbox/{question_id}")
    page.route("**/answer", drop_response)
    get_button(page, "Approve").press("Enter")
    expect(page.locator("#toasts")).to_have_text(re.compile(rf"^You approved transfer \(.*{tag}.*\)\.$"))
    mesh.wait_for_output(question_id[:28])
    for principal, subject in (("bo", "You"), ("ana", "bo")):
        article = open_tab(principal, f"/inbox/{question_id}").get_by_role("article")
        expect(article).to_contain_text(re.compile(f"{subject} approved this on .* The effect was applied."))


def test_the_next_effect_in_doubt_is_shown_only_on_request(mesh, open_tab, tag):
    execution_id, calls = create_effects_in_doubt(mesh, tag)
    summaries = [f'tag: "{tag}" · value: {call.input["value"]}' for call in calls]
    page = open_tab("olga", f"/inbox/{execution_id}")
    expect(page.locator(".entry")).to_contain_text(re.compile(f"1 of 3{summaries[0]}"))
    get_button(page, "It was not applied").press("Enter")
    expect(page.locator("dialog")).to_contain_text(re.compile(f"1 of 3.*value{calls[0].input['value']}"))
    get_button(page, "Record as not applied").press("Enter")
    article = page.get_by_role("article")
    expect(article).to_contain_text(f"You resolved pay {summaries[0]}")
    expect(article.get_by_role("button")).to_have_text(["Show the next effect"])
    get_button(page, "Show the next effect").press("Enter")
    expect(article).to_contain_text(re.compile(f"Effect in doubt: 1 of 2.*{summaries[1]}"))
    expect(page.locator(".entry")).to_contain_text(re.compile(f"1 of 2{summaries[1]}"))


def test_an_open_approval_is_marked_among_the_effects_and_its_amount_hint_has_every_limit(mesh, open_tab, tag):
    question_id = open_question(mesh, "transfers", tag, labels={"order": tag})
    page = open_tab("root", f"/effects?search_in=label&search=order%3D{tag}")
    expect(page.locator("td[data-name=State]")).to_have_text(["Waits for approval"])
    article = open_tab("ana", f"/inbox/{question_id}").get_by_role("article")
    expect(article).to_contain_text("A decimal number, above 0, with at most 2 decimal places")
