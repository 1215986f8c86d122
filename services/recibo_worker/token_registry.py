"""Decides, for each attempt token, whether its handler starts or it is reported as not started. Never both."""

import threading
import time

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import MAX_GRANT_AGE_SECONDS, MAX_UNCONFIRMED_GRANTS


class TokenRegistry:
    """Thread-safe: the event loop starts attempts, and other threads fence them while that loop is stalled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting_claims: dict[str, messages.Claim] = {}
        """The attempts that may still start."""
        self._revoked_claims: dict[str, messages.Claim] = {}
        """The attempts that were fenced while they waited, and that the event loop has not released yet."""
        self._started_tokens: set[str] = set()
        self._finished_tokens: dict[str, float] = {}
        """The attempts that ran, with the monotonic time of their release. Their reports may be uncommitted."""
        self._fenced_tokens: dict[str, float] = {}
        """The attempts that must never start, with the monotonic time of that decision."""

    def register_claim(self, claim: messages.Claim) -> bool:
        """Record an attempt that waits to start. Return False, and record nothing, if its token is already known."""
        with self._lock:
            is_new = not self._is_known(claim.token)
            if is_new:
                self._waiting_claims[claim.token] = claim
            return is_new

    def start_attempt(self, token: str) -> bool:
        """Return whether the handler may start. After True, nothing can fence `token`."""
        with self._lock:
            may_start = self._waiting_claims.pop(token, None) is not None
            if may_start:
                self._started_tokens.add(token)
            return may_start

    def release_token(self, token: str) -> None:
        """Record that the event loop has finished with a registered token, whether or not its handler ran."""
        with self._lock:
            if token in self._started_tokens:
                self._started_tokens.remove(token)
                self._finished_tokens[token] = time.monotonic()
            else:
                self._waiting_claims.pop(token, None)
                self._revoked_claims.pop(token, None)
                self._fenced_tokens[token] = time.monotonic()

    def retain_finished_token(self, token: str) -> None:
        """Keep the token of an attempt that ran, because the ledger has deferred its report."""
        with self._lock:
            if token in self._finished_tokens:
                self._finished_tokens[token] = time.monotonic()

    def revoke_waiting_claims(self) -> None:
        """Fence every attempt that has not started."""
        with self._lock:
            self._revoked_claims |= self._waiting_claims
            self._waiting_claims.clear()

    def list_revoked_claims(self) -> list[messages.Claim]:
        with self._lock:
            return list(self._revoked_claims.values())

    def fence_unreceived_grants(self, response: messages.HeartbeatResponse, sent_at: float) -> list[messages.Claim]:
        """Fence and return the direct grants that `response` lists and that this worker has never read.

        `sent_at` is the monotonic time of the heartbeat's request.
        """
        unreceived_claims, cutoff = [], sent_at - MAX_GRANT_AGE_SECONDS
        listed_tokens = {claim.token for claim in response.unconfirmed_grants}
        with self._lock:
            self._fenced_tokens = {token: at for token, at in self._fenced_tokens.items() if at >= cutoff}
            # The report of an old attempt is committed once a complete list omits its token.
            if len(listed_tokens) < MAX_UNCONFIRMED_GRANTS:
                self._finished_tokens = {
                    token: at for token, at in self._finished_tokens.items() if at >= cutoff or token in listed_tokens
                }
            for claim in response.unconfirmed_grants:
                if not self._is_known(claim.token):
                    self._fenced_tokens[claim.token] = time.monotonic()
                    unreceived_claims.append(claim)
        return unreceived_claims

    def _is_known(self, token: str) -> bool:
        is_unreleased = token in self._waiting_claims or token in self._revoked_claims or token in self._started_tokens
        return is_unreleased or token in self._finished_tokens or token in self._fenced_tokens
