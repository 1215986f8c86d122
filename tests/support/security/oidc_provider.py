"""A real OpenID provider on loopback. `oidc_issuer` has a fake one, which can also issue invalid tokens."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import provision_node, provision_oidc_provider
from tests.support.security.oidc_issuer import AUDIENCE, CLIENT_ID


class OidcProvider:
    def __init__(self, process):
        self._process = process
        self.url = process.stdout.readline().strip()
        assert self.url, "The OpenID provider exited during start-up."

    def register_client(self, redirect_uri):
        """Call this once. The provider answers no request until then."""
        print(redirect_uri, file=self._process.stdin, flush=True)


@contextmanager
def start_oidc_provider():
    command = [provision_node(), Path(__file__).with_suffix(".mjs"), provision_oidc_provider(), CLIENT_ID, AUDIENCE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield OidcProvider(process)
