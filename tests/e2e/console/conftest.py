import json
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from recibo_cli.dev_server.environment import build_token_entry
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV, build_worker_entry
from tests.support.programs import provision_chromium
from tests.support.security.oidc_issuer import AUDIENCE, CLIENT_ID, FakeIssuer

WORKERS = {
    "work": build_worker_entry("work"),
    "pay": build_worker_entry("pay"),
    "refund": ("effects", {"handler": "flows:handle_refund"}),
    "give-back": ("effects", {"handler": "flows:handle_give_back"}),
}
TIMEOUT_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def issuer():
    with FakeIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def mesh(new_cluster, issuer):
    with new_cluster(Path(__file__).with_name("flows.py"), workers=WORKERS, env=LONG_LEASE_ENV) as cluster:
        extra_principals = {"cy": ["clerk"], "val": ["viewer", "officer"], "otto": ["viewer", "operator:reviews"]}
        tokens = [
            build_token_entry(name, f"token-{name}", roles).model_dump() for name, roles in extra_principals.items()
        ]
        cluster.env |= {
            "RECIBO_API_TOKENS": json.dumps([*json.loads(cluster.env["RECIBO_API_TOKENS"]), *tokens]),
            "RECIBO_OIDC_ISSUER": issuer.url,
            "RECIBO_OIDC_AUDIENCE": AUDIENCE,
            "RECIBO_OIDC_CLIENT_ID": CLIENT_ID,
            "RECIBO_TRACE_URL": f"{cluster.target.url}/trace/{{trace_id}}",
        }
        cluster.start(*CORE_SERVICES, "work", "pay", "refund")
        yield cluster


@pytest.fixture(scope="module")
def browser():
    """The scope is one module, because Playwright's event loop would conflict with later async tests."""
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=provision_chromium())


@pytest.fixture(scope="module")
def context(browser):
    """Tabs share this context's cache, and each tab has its own session."""
    context = browser.new_context()
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    return context


@pytest.fixture
def open_tab(context, mesh):
    """Yield a function that opens a tab. A script error or a Content-Security-Policy violation fails the test."""
    browser_errors = []

    def create_page(principal, path=None):
        page = context.new_page()
        page.on("pageerror", lambda error: browser_errors.append(error))
        page.on(
            "console", lambda message: "Content Security Policy" in message.text and browser_errors.append(message.text)
        )
        page.goto(f"{mesh.get_replica('api').url}/" + (f"#token=token-{principal}" if principal else ""))
        if path:
            page.get_by_role("navigation").wait_for()
            page.goto(f"{mesh.get_replica('api').url}/#{path}")
        return page

    yield create_page
    for page in context.pages:
        page.close()
    assert not browser_errors
