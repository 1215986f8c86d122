"""Which earlier model request the gateway takes for a specialist's request that is not identical to any."""

import time

import pytest

from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.response_matching import compute_match_keys, select_recorded_digest
from recibo_platform.database.queries.model_requests import EarlierRequestRow


def build_request(prompt, tool_result="open"):
    messages = [{"role": "user", "content": prompt}, {"role": "tool", "tool_call_id": "1", "content": tool_result}]
    return ModelRequest("chat", {"model": "main", "messages": messages}, 0)


def build_row(request, started_at=0, is_replayable=True, is_pinned=True):
    return EarlierRequestRow(
        request.digest, compute_match_keys(request), "1", started_at, started_at + 1, is_replayable, is_pinned
    )


def select_digest(request, *rows):
    return select_recorded_digest(request.digest, compute_match_keys(request), rows)


@pytest.mark.parametrize(
    ("earlier_text", "text"),
    [
        ("2027-01-08T19:32:14.118+00:00", "2027-01-11T07:02:51.900+00:00"),
        ("Friday, January 8, 2027 at 7:32 PM", "Monday, February 11, 2027 at 11:05 AM"),
        ("trace_id: 9f3a01bc", "trace_id: 77d0e1a2"),
        ('{"nonce": "x7Kq9ZpLm2Rt8Vw1"}', '{"nonce": "Hh3Ns0QaB5ujY6ce"}'),
        ("Run ID 0c1f6c52-7f0b-4e0e-9d55-123456789012", "Run ID abcdefab-1111-4e0e-8d55-9a0e6c5b1d22"),
        ("Date:\n2027-01-08", "Date:\n2027-01-11"),
    ],
)
def test_a_request_matches_despite_a_time_or_a_runtime_id(earlier_text, text):
    earlier = build_request(f"Pay invoice 17. {earlier_text}")
    assert select_digest(build_request(f"Pay invoice 17. {text}"), build_row(earlier)) == earlier.digest


def test_a_request_matches_despite_the_current_unix_time():
    earlier = build_request(f"It is {time.time() - 60}.")
    assert select_digest(build_request(f"It is {time.time()}."), build_row(earlier)) == earlier.digest


def test_a_request_matches_despite_another_tool_result():
    earlier = build_request("Pay invoice 17.")
    assert select_digest(build_request("Pay invoice 17.", "paid"), build_row(earlier)) == earlier.digest


def test_a_response_that_led_to_no_effect_is_not_replayed_for_another_tool_result():
    earlier, request = build_request("Pay invoice 17.", "Timed out."), build_request("Pay invoice 17.", "paid")
    assert select_digest(request, build_row(earlier, is_pinned=False)) == request.digest


@pytest.mark.parametrize(
    "template",
    [
        "Pay invoice {}.",
        "Pay INV-2027-00{}.",
        "Pay 202700{} at 12:00.",
        "Pay INV20270000{}.",
        "Pay 9f3a01{}.",
        "Pay in_1MtHbELkdIwHu7ix{}.",
        "Pay 0c1f6c52-7f0b-4e0e-9d55-1234567890{}.",
        "Pay 10000000{}.",
        "Pay 40000000000{}.",
        "Pay INV-2027-01-{}.",
        'Pay {{"id": "9f3a01{}"}}.',
    ],
)
def test_a_request_about_another_item_does_not_match(template):
    request = build_request(template.format(18))
    assert select_digest(request, build_row(build_request(template.format(17)))) == request.digest


def test_similar_requests_match_in_order_unless_they_were_concurrent():
    first, second, request = (build_request(f"It is 12:0{minute}.") for minute in range(3))
    assert select_digest(request, build_row(first), build_row(second, started_at=1)) == first.digest
    assert select_digest(request, build_row(first), build_row(second, started_at=0.5)) == request.digest


def test_a_request_that_had_no_response_does_not_take_that_of_a_less_similar_one():
    failed, other = build_request("12:00 9f3a01bc"), build_request("12:00 77d0e1a2")
    request = build_request("12:05 9f3a01bc")
    assert select_digest(request, build_row(failed, is_replayable=False), build_row(other, 1)) == request.digest
