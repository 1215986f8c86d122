"""An OIDC issuer on loopback."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "recibo"
CLIENT_ID = "console"


def generate_signing_key():
    return ec.generate_private_key(ec.SECP256R1())


class FakeIssuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/realm"
        self.key = generate_signing_key()
        endpoints = {"authorization_endpoint": f"{self.url}/authorize", "token_endpoint": f"{self.url}/token"}
        self.pages = {"/realm/.well-known/openid-configuration": {"jwks_uri": f"{self.url}/keys", **endpoints}}
        self.pages["/realm/keys"] = {"keys": []}
        self.publish_signing_key("first", self.key)
        self.requested_paths = []
        self.responses_enabled = threading.Event()
        self.responses_enabled.set()
        self.next_login_claims = None
        """The claims of the next user who signs in. If None, the sign-in is denied."""
        self._grants = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.responses_enabled.set()
        self.shutdown()
        self.server_close()

    @property
    def keys(self):
        return self.pages["/realm/keys"]["keys"]

    def publish_signing_key(self, key_id, key, algorithm="ES256", **members):
        self.keys.append(
            jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), True) | {"kid": key_id} | members
        )

    def issue_jwt(self, key=None, kid="first", algorithm="ES256", **claims):
        """Return a signed JWT. A claim whose value is None is omitted."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ana", "exp": time.time() + 600} | claims
        payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
        key = None if algorithm == "none" else jwt.Key.load(key or self.key, algorithm)
        return jwt.api_jws.encode(payload, key, algorithm, {"kid": kid} if kid else None)

    def build_authorization_redirect(self, parameters):
        """Return the redirect URL for an authorization request with the query `parameters`."""
        flow_parameters = [parameters.get(name) for name in ("client_id", "response_type", "code_challenge_method")]
        redirect_parameters = {"error": "access_denied"}
        if self.next_login_claims and flow_parameters == [CLIENT_ID, "code", "S256"]:
            redirect_parameters = {
                "code": self._issue_grant(
                    self.next_login_claims, (parameters["code_challenge"], parameters["redirect_uri"])
                )
            }
        return f"{parameters['redirect_uri']}?{urlencode(redirect_parameters | {'state': parameters['state']})}"

    def redeem_grant(self, form):
        """Return the status and body of a token response. Each authorization code and refresh token is single-use."""
        claims, expected_proof = self._grants.pop(form.get("code") or form.get("refresh_token"), (None, None))
        verifier_digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(verifier_digest).decode().rstrip("="), form.get("redirect_uri")
        if claims is None or form.get("client_id") != CLIENT_ID or expected_proof not in (None, proof):
            return 400, {"error": "invalid_grant"}
        return 200, {"access_token": self.issue_jwt(**claims), "refresh_token": self._issue_grant(claims, None)}

    def _issue_grant(self, claims, expected_proof):
        self._grants[secret := secrets.token_hex()] = claims, expected_proof
        return secret


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.server.responses_enabled.wait(60)
        path, _, query = self.path.partition("?")
        if path == "/realm/authorize":
            return self._send_response(
                302, b"", {"Location": self.server.build_authorization_redirect(dict(parse_qsl(query)))}
            )
        page = self.server.pages.get(self.path)
        return self._send_response(404 if page is None else 200, page)

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self._send_response(*self.server.redeem_grant(dict(parse_qsl(form))))

    def _send_response(self, status, page, headers=None):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers or {"Access-Control-Allow-Origin": "*"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(page if isinstance(page, bytes) else json.dumps(page).encode())

    def log_message(self, *arguments):
        pass
