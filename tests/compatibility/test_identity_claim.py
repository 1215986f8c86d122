"""An upgrade renames no user, so their executions, Store namespaces and idempotency keys stay theirs."""

import pytest

from recibo_api.auth.claims import apply_stored_identity_claim, build_principal
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import open_database
from tests.compatibility import v1_full
from tests.support.cluster import create_test_database
from tests.support.operations.helpers import run_postgres_tool

ISSUER = "http://127.0.0.1/issuer"  # No request is sent to it.
OKTA_CLAIMS = {"iss": ISSUER, "sub": "ana@example.com", "uid": "00u1", "cid": "0oa7"}


@pytest.mark.parametrize(("is_upgraded", "expected_name"), [(True, "oidc:ana@example.com"), (False, "oidc:00u1")])
async def test_an_upgraded_database_keeps_its_users_names(postgres, is_upgraded, expected_name):
    url = create_test_database(postgres.url)
    if is_upgraded:
        dump = (v1_full.DIRECTORY / "v1.sql").read_bytes()
        run_postgres_tool("psql", "--quiet", "--set=ON_ERROR_STOP=1", url, input=dump)
    async with open_database(Settings(postgres_url=url)) as database:
        for claim, name in ((None, expected_name), ("cid", "oidc:0oa7")):
            settings = Settings(oidc_issuer=ISSUER, oidc_identity_claim=claim)
            assert build_principal(OKTA_CLAIMS, await apply_stored_identity_claim(settings, database)).name == name
