from types import SimpleNamespace

import pytest

from recibo_gateway import circuit_breaker
from recibo_gateway.providers.errors import EngineError


def test_open_breaker_admits_one_probe_after_the_cooldown(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(circuit_breaker, "time", clock)
    engine_breaker = circuit_breaker.EngineCircuitBreaker()
    for _ in range(circuit_breaker.FAILURE_THRESHOLD):
        engine_breaker.record_failure(EngineError("it is down"))
    clock.now += circuit_breaker.COOLDOWN_SECONDS
    engine_breaker.check_available()
    with pytest.raises(EngineError):
        engine_breaker.check_available()
    engine_breaker.record_success()
    engine_breaker.check_available()


def test_open_breaker_admits_retries_except_during_a_retry_after_delay():
    engine_breaker = circuit_breaker.EngineCircuitBreaker()
    for _ in range(circuit_breaker.FAILURE_THRESHOLD):
        engine_breaker.record_failure(EngineError("it is down", transient=True))
    with pytest.raises(EngineError) as raised:
        engine_breaker.check_available()
    assert raised.value.transient
    engine_breaker.check_available(is_retry=True)
    engine_breaker.record_failure(EngineError("it is busy", retry_after=600), is_retry=True)
    with pytest.raises(EngineError):
        engine_breaker.check_available(is_retry=True)
