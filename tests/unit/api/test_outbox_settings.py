"""An outbox's URL reaches only the API, and never appears in an error."""

from unittest.mock import Mock

import pytest

from recibo_api.outbox import relay
from recibo_api.outbox.relay import OutboxRelay
from recibo_api.outbox.row_sender import RowSender
from recibo_api.outbox.table import ClaimedRow
from recibo_contracts.config.outboxes import OutboxEntry
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import SetupError
from recibo_platform.runtime.secret_variables import get_forbidden_variables


def test_only_the_api_may_hold_the_url():
    workspace = Workspace(name="shop", outboxes={"shop": OutboxEntry(url_env="SHOP_URL")})
    roles = ("api", "orchestrator", "ledger", "gateway", "specialist", "effect")
    assert [role for role in roles if "SHOP_URL" not in get_forbidden_variables(role, workspace)] == ["api"]


@pytest.mark.parametrize("url", ["", "postgresql://shop:se@cret@127.0.0.1/shop", "cret"])
def test_a_missing_or_invalid_url_is_reported_without_its_value(monkeypatch, url):
    monkeypatch.setenv("SHOP_URL", url)
    with pytest.raises(SetupError, match="SHOP_URL") as error:
        OutboxRelay("shop", OutboxEntry(url_env="SHOP_URL"), None, None, 5)
    assert "cret" not in str(error.value)


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg", "postgresql+asyncpg"])
def test_the_url_may_name_a_sqlalchemy_driver(monkeypatch, scheme):
    monkeypatch.setenv("SHOP_URL", f"{scheme}://shop@127.0.0.1/orders")
    monkeypatch.setattr(relay, "OutboxTable", table_class := Mock())
    OutboxRelay("shop", OutboxEntry(url_env="SHOP_URL"), None, None, 5)
    _, options = table_class.call_args.args
    assert (options["user"], options["host"], options["dbname"]) == ("shop", "127.0.0.1", "orders")


@pytest.mark.parametrize("tenant", [None, "acme"])
async def test_a_row_may_not_name_another_tenant(tenant):
    sender = RowSender("shop", OutboxEntry(url_env="SHOP_URL", tenant=tenant), None, None, None)
    row = ClaimedRow(1, "globex", "pay", "key", None, None, None, None, 0, 2, "{}")
    assert (await sender.send_row(row)).status == 403
