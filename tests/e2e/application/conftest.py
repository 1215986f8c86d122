from pathlib import Path

import psycopg
import pytest

from recibo import APPLICATION_TABLES_SQL
from tests.support.cluster import create_test_database


@pytest.fixture(scope="package")
def application_url(postgres):
    url = create_test_database(postgres.url)
    with psycopg.connect(url) as connection:
        connection.execute(APPLICATION_TABLES_SQL)
        connection.execute("create table credits (id serial, tag text)")
    return url


@pytest.fixture
def database(application_url):
    with psycopg.connect(application_url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="package")
def mesh(new_cluster, application_url):
    workers = {"credit": ("effects", {"handler": "flows:handle_credit"})}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=workers) as cluster:
        cluster.workspace["outboxes"] = {
            "shop": {"url_env": "SHOP_URL", "allow_any_tenant": True, "poll_interval": "20ms"},
            "missing": {"url_env": "MISSING_URL", "poll_interval": "1h"},
        }
        cluster.save_workspace()
        cluster.env |= {"SHOP_URL": application_url, "TARGET_DATABASE_URL": application_url}
        cluster.env["MISSING_URL"] = f"{application_url}_missing?password=outbox-password"
        cluster.start("api", "api", "orchestrator", "ledger", "credit")
        yield cluster
