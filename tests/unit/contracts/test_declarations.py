"""An invalid declaration or use of a contract or a handler raises `UsageError` immediately."""

import socket
from datetime import timedelta

import pytest

from recibo import Approval, Capability, Effect, UsageError, delegate, effect, perform, record, specialist
from recibo_contracts.durations import parse_duration

review, pay = Capability("review", str, int), Effect("pay", str, int)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Capability("risk.review", str, int), "can't be a name"),
        (lambda: Capability("review\n", str, int), "can't be a name"),
        (lambda: Capability("review", socket.socket, int), "types of 'review'"),
        (lambda: Capability("review", str, int, timeout=0), "timeout above zero"),
        (lambda: Capability("review", str, int, timeout="2 minutes"), "'2 minutes' is not a duration"),
        (lambda: Capability("review", str, int, backoff=-1), "between zero and ten years"),
        (lambda: Capability("review", str, int, attempts=0), "1 to 100 attempts"),
        (lambda: Effect("pay", str, int, idempotent="yes"), "'yes' is not a duration"),
        (lambda: Effect("pay", str, int, settles_within=float("nan")), "between zero and ten years"),
        (lambda: Effect("pay", str, int, approval=["officer"]), "must be an Approval"),
        (lambda: Approval(roles="officer"), "a list of one or more names"),
        (lambda: Approval(roles=[]), "a list of one or more names"),
        (lambda: Approval(roles=["officer"], expires=True), "is not a duration"),
        (lambda: specialist(pay), "use @effect"),
        (lambda: effect(review), "use @specialist"),
        (lambda: specialist(review)(lambda text: 1), "two arguments"),
        (lambda: effect(pay, lookup=lambda: None)(lambda text, ctx: 1), "two arguments"),
        (lambda: effect(Effect("pay", str, None), lookup=lambda text, ctx: None), "can't be None"),
        (lambda: effect(Effect("pay", str, int | None), lookup=lambda text, ctx: None), "can't be None"),
    ],
)
def test_an_invalid_declaration_raises_a_specific_usage_error(declare, message):
    with pytest.raises(UsageError, match=message):
        declare()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: delegate(pay, "a"), "use perform"),
        (lambda: perform(review, "a"), "use delegate"),
        (lambda: perform(pay, "a", key=""), "business key"),
        (lambda: perform(pay, "a", key=17), "business key"),
        (lambda: record("id", 17), "not the value"),
        (lambda: delegate(review, "a"), "only in a node"),
    ],
)
async def test_an_invalid_call_raises_a_specific_usage_error(call, message):
    with pytest.raises(UsageError, match=message):
        await call()


def test_a_duration_may_be_seconds_a_timedelta_or_a_string():
    assert {parse_duration(value) for value in (90, 90.0, "90", "90s", "1.5m", "90000ms", timedelta(seconds=90))} == {
        90
    }
    assert parse_duration("3d") == parse_duration("72h")
