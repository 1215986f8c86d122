"""The operators' pages in Chromium, and sign-in with a real OpenID provider. No worker serves the effect `pay`."""

import base64
import csv
import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from recibo import Client
from recibo_cli.dev_server.environment import build_token_entry
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV
from tests.support.fake_external_service import build_scripted_response
from tests.support.security.oidc_issuer import AUDIENCE, CLIENT_ID
from tests.support.security.oidc_provider import start_oidc_provider
from tests.support.waiting import wait_until

ROLES_BY_PRINCIPAL = {"root": ["*"], "sam": ["starter"], "otto": ["viewer", "operator:reviews"], "fay": ["viewer:pays"]}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with (
        start_oidc_provider() as provider,
        new_cluster(Path(__file__).with_name("flows.py"), env=LONG_LEASE_ENV) as cluster,
    ):
        tokens = [build_token_entry(name, f"token-{name}", roles) for name, roles in ROLES_BY_PRINCIPAL.items()]
        cluster.env |= {
            "RECIBO_API_TOKENS": json.dumps([token.model_dump() for token in tokens]),
            "RECIBO_AUDIT_KEYS": base64.b64encode(os.urandom(32)).decode(),
            "RECIBO_OIDC_ISSUER": provider.url,
            "RECIBO_OIDC_AUDIENCE": AUDIENCE,
            "RECIBO_OIDC_CLIENT_ID": CLIENT_ID,
        }
        cluster.workspace["flows"] = {name: {"graph": f"flows:{name}"} for name in ("pays", "reviews")}
        cluster.workspace["schedules"] = {"leap": {"flow": "pays", "cron": "0 0 29 2 *"}}
        cluster.save_workspace()
        provider.register_client(f"{cluster.add_replica('api').url}/")
        for name in (*(name for name in CORE_SERVICES if name != "api"), "work"):
            cluster.add_replica(name)
        cluster.start_stopped_replicas()
        yield cluster


def press_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).press("Enter")


def navigate_to(page, path):
    page.evaluate("path => location.hash = path", path)


def start_payments(mesh, tag, count):
    """Return the ids of `count` executions that wait for `pay`, newest first."""
    ids = [mesh.client.start("pays", {"tag": tag}, labels={"tag": tag}).execution_id for _ in range(count)]
    wait_until(lambda: len(mesh.client.executions(labels={"tag": tag}, waiting_for="pay", limit=99).items) == count)
    return ids[::-1]


def test_a_list_survives_back_and_its_selection_or_all_matches_are_cancelled(mesh, open_tab, tag):
    ids = start_payments(mesh, tag, 52)
    page = open_tab("root", f"/executions?search=tag%3D{tag}")
    rows = page.locator("tbody tr")
    page.get_by_label("Waiting for").select_option("pay")
    expect(page).to_have_url(re.compile("waiting_for=pay"))
    press_button(page, "Older")
    expect(page.locator("td[data-name=Reason]")).to_have_text(["pay: no worker is running"] * 2)
    for go_back in (page.go_back, lambda: page.get_by_role("link", name="← Executions").press("Enter"), page.reload):
        if go_back != page.reload:
            rows.first.get_by_role("link", name="pays").press("Enter")
            page.locator(".call").wait_for()
        go_back()
        expect(page.get_by_text("Page 2")).to_be_visible()
        expect(page.get_by_label("Waiting for")).to_have_value("pay")

    page.get_by_label(f"Select …{ids[-1][-8:]}").press("Space")
    expect(page.get_by_role("button", name="Retry…")).to_be_hidden()
    press_button(page, "Cancel…")
    press_button(page, "Cancel 1 execution")
    expect(rows).to_have_count(1)
    page.get_by_label("Select all that match").press("Space")
    press_button(page, "Cancel…")
    page.get_by_role("dialog").wait_for()
    late_id = mesh.client.start("pays", {"tag": tag}, labels={"tag": tag}).execution_id
    wait_until(lambda: mesh.fetch_calls(late_id))
    press_button(page, "Cancel 51 executions")
    expect(page.get_by_text("Cancelled 51 executions.")).to_be_visible()
    assert [item.execution_id for item in mesh.client.executions(labels={"tag": tag}, waiting_for="pay").items] == [
        late_id
    ]
    page.get_by_label("Search").fill(f"…{ids[3][-8:]}")
    expect(page.locator("td a.id")).to_have_text([f"…{ids[3][-8:]}"])


def test_each_principal_is_offered_only_its_own_pages_and_actions(mesh, open_tab, tag):
    start_payments(mesh, tag, 1)
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    failed_id = mesh.client.start("reviews", {"tag": tag}, labels={"tag": tag}).execution_id
    mesh.wait_for_status(failed_id, "failed")
    page = open_tab("otto", f"/executions?search=tag%3D{tag}")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody input")).to_have_count(1)
    page.get_by_label("Select this page").press("Space")
    press_button(page, "Retry…")
    press_button(page, "Retry 1 execution")
    expect(page.get_by_text("Retried 1 execution.")).to_be_visible()
    mesh.wait_for_output(failed_id)
    navigate_to(page, "/schedules")
    expect(page.get_by_role("row", name="leap")).to_be_visible()
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)

    common_sections = ["Inbox", "Executions", "Conversations", "Effects"]
    page.on("dialog", lambda dialog: dialog.accept())
    for principal, extra_sections in (("sam", ["Capabilities"]), ("fay", ["Schedules", "Cost"])):
        navigate_to(page, f"token=token-{principal}")
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(common_sections + extra_sections)
    navigate_to(page, "/audit")
    expect(page.get_by_text("Your roles don't include this page")).to_be_visible()


def test_each_page_shows_its_data_and_fits_a_phone_with_large_text(mesh, open_tab, tag):
    conversation_id = f"a/b+c?{tag}%"
    with Client(mesh.client.url, "token-root", tenant="acme") as client:
        client.start("reviews", {"tag": tag}, conversation_id=conversation_id, labels={"tag": tag}, wait=60)
    start_payments(mesh, tag, 2)
    page = open_tab("root", "/conversations")
    page.set_viewport_size({"width": 390, "height": 720})
    page.evaluate("document.documentElement.style.fontSize = '200%'")

    def expect_content(locator):
        expect(locator).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, page.url

    expect_content(page.get_by_role("link", name=conversation_id))
    page.get_by_role("link", name=conversation_id).press("Enter")
    expect_content(page.locator(".value", has_text=tag))
    navigate_to(page, "/schedules")
    for action in ("Pause", "Resume"):
        press_button(page, f"{action} leap")
        press_button(page.get_by_role("dialog"), action)
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert mesh.client.schedules().items[0].paused == (action == "Pause")
    expect_content(page.get_by_role("button", name="Pause leap"))
    navigate_to(page, f"/effects?search_in=label&search=tag%3D{tag}")
    expect(page.locator("td[data-name=Effect]")).to_have_text(["pay", "pay"])
    with page.expect_download() as download:
        press_button(page, "Export CSV")
    exported_rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["name"] for row in exported_rows] == ["pay", "pay"]
    expect_content(page.get_by_role("table"))
    navigate_to(page, "/audit")
    expect_content(page.get_by_text("has a valid signature"))
    navigate_to(page, "/capabilities/pay")
    expect_content(page.get_by_role("img", name=re.compile(r"Outage in \d+ period")))
    navigate_to(page, "/executions")
    expect_content(page.get_by_label("Select this page"))

    group = {"request_count": 2, "unpriced_count": 0, "input_tokens": 1000, "output_tokens": 10}
    costs = {"items": [group | {"key": "cheap", "usd": "0.5"}, group | {"key": "dear", "usd": "12.25"}], "next": None}
    navigate_to(page, "/cost")
    expect_content(page.get_by_text("No model requests match"))
    page.route("**/v1/cost?by=engine*", lambda route: route.fulfill(json=costs))
    page.get_by_label("Group by").select_option("engine")
    expect(page.locator("td[data-name=Engine]")).to_have_text(["dear", "cheap"])
    expect_content(page.get_by_text("$12.75"))


def test_a_page_that_is_opened_during_an_outage_recovers_fully(mesh, open_tab, tag):
    (execution_id,) = start_payments(mesh, tag, 1)
    pages = list_page, reloaded_page, execution_page = [open_tab("root", "/schedules") for _ in range(3)]
    for page in pages:
        page.get_by_role("table").wait_for()
        page.route("**/v1/**", lambda route: route.abort())
    navigate_to(list_page, "/executions")
    navigate_to(execution_page, f"/executions/{execution_id}")
    reloaded_page.reload()
    for page in pages:
        expect(page.get_by_text("Trying again.")).to_be_visible()
        page.unroute("**/v1/**")
    expect(list_page.get_by_role("combobox", name="Flow").locator("option")).to_have_text(["Any", "pays", "reviews"])
    expect(reloaded_page.get_by_role("row", name="leap")).to_be_visible()
    expect(execution_page.locator(".card:has(> h2:text-is('Input'))")).to_contain_text(tag)
    for page in pages:
        expect(page.get_by_text("can't be reached")).to_have_count(0)


def test_sign_in_and_token_renewal_work_with_a_real_provider(open_tab):
    page = open_tab(None)
    press_button(page, "Continue with single sign-on")
    expect(page.locator(".caller")).to_have_text("Ana officer")
    # The provider rotates refresh tokens, and revokes the grant if one is used twice.
    for is_provider_down in (False, True):
        tokens = page.evaluate("JSON.parse(sessionStorage.tokens)")
        page.evaluate("tokens => sessionStorage.tokens = JSON.stringify(tokens)", tokens | {"token": "expired"})
        if is_provider_down:
            page.route("**/token", lambda route: route.abort())
            page.reload()
            expect(page.get_by_text("Trying again.")).to_be_visible()
            page.unroute("**/token")
        else:
            page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        wait_until(lambda: page.evaluate("JSON.parse(sessionStorage.tokens).token") != "expired")
        expect(page.locator(".caller")).to_have_text("Ana officer")
        assert page.evaluate("JSON.parse(sessionStorage.tokens).refresh") != tokens["refresh"]
