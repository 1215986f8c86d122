import pytest

from recibo_platform.observability.tracing import TraceContext

IDS = f"{'a1' * 16}-{'b2' * 8}"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (f"00-{IDS}-03", f"00-{IDS}-03"),
        (f"01-{IDS}-01", f"00-{IDS}-01"),
        (f"cc-{IDS}-09-another-field", f"00-{IDS}-01"),
        (f"cc-{IDS}-08", f"00-{IDS}-00"),
        (f"cc-{IDS}-01.another-field", None),
        (f"00-{IDS}-01-another-field", None),
        (f"ff-{IDS}-01", None),
        (f"01-{'0' * 32}-{'b2' * 8}-01", None),
    ],
)
def test_a_traceparent_of_a_later_version_continues_its_trace(header, expected):
    assert TraceContext.from_headers({"traceparent": header}) == (expected and TraceContext(expected))


SHORT_ENTRIES = [f"vendor{index}={'x' * 92}" for index in range(7)]
LONG_ENTRY = f"long={'x' * 200}"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["a=1", LONG_ENTRY], ["a=1", LONG_ENTRY]),
        (SHORT_ENTRIES, SHORT_ENTRIES[:5]),
        ([LONG_ENTRY, *SHORT_ENTRIES[:4]], SHORT_ENTRIES[:4]),
        ([f"k{index}=1" for index in range(40)], [f"k{index}=1" for index in range(32)]),
        (["a=1", "", "\tb=2 "], ["a=1", "b=2"]),
        ([f"long={'x' * 600}"], []),
    ],
)
def test_a_long_tracestate_loses_only_whole_entries(entries, expected):
    context = TraceContext.from_headers({"traceparent": f"00-{IDS}-01", "tracestate": ",".join(entries)})
    assert context.tracestate == (",".join(expected) or None)
