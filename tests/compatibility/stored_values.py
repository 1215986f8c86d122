"""Values whose serialized form names a class. `stored_values.json` has each as the format 1 release serialized it.

A new value is added to that file with the release that introduces it, and no existing entry is ever changed:

    python -m tests.compatibility.stored_values
"""

import collections
import datetime
import decimal
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
import zoneinfo
from typing import Any, Literal, Optional, Union

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command, Interrupt, Overwrite, Send

import recibo
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer

STORED_VALUES_FILE = pathlib.Path(__file__).with_name("stored_values.json")
FAILURE = recibo.Failure(category="rejected", message="No.", attempts=2, calls=("call",))
VALUES = {
    "collections": [(1,), {1}, frozenset({1}), collections.deque([1], 2), {(1, 2): 3}, bytearray(b"a")],
    "mappings": [collections.OrderedDict(a=1), collections.Counter("aa"), collections.defaultdict(list, a=[1])],
    "numbers": [10**30, 1j, fractions.Fraction(1, 3), decimal.Decimal("1.10")],
    "times": [
        datetime.datetime(2026, 1, 2, 3, tzinfo=zoneinfo.ZoneInfo("Europe/Lisbon")),
        datetime.time(1, 2, tzinfo=datetime.UTC),
        datetime.date(2026, 1, 2),
        datetime.timedelta(1, 2, 3),
    ],
    "path": pathlib.PosixPath("a/b"),
    "identifiers": [uuid.UUID(int=1), re.compile("a+", re.IGNORECASE), ipaddress.IPv4Network("192.0.2.0/24")],
    "built-in errors": [KeyError("key"), FileNotFoundError(2, "Missing", "file")],
    "messages": [HumanMessage("a"), AIMessage("b", id="1"), ToolMessage("c", tool_call_id="2"), Document("d")],
    "control": [Send("node", {"a": 1}), Command(goto="node"), Interrupt("value", id="1"), Overwrite([1])],
    "failure": FAILURE,
    "call errors": [cls("name", "call", FAILURE) for cls in (recibo.CallFailed, recibo.Rejected, recibo.Skipped)],
    "handler errors": [recibo.NotApplied(retry=False), recibo.RetryAfter(2), recibo.LimitExceeded("Too large.")],
    "vote result": recibo.VoteResult(winner="a", tally={"a": 1}, votes=(recibo.Vote(choice="a"),)),
    "generic": recibo.Applied[list[int], Any](input=[1], output=None),
    "generic with a union operator": recibo.Applied[int | None, tuple[str, ...]](input=1, output=("a",)),
    "generic with typing unions": recibo.Applied[Optional[bytes], Union[Literal["a"], float]](input=None, output="a"),  # noqa: UP007, UP045
}


def create_serializer():
    """Return the serializer of a workspace that imports every public name."""
    return StateSerializer(
        collect_allowed_classes(STORED_VALUES_FILE, [getattr(recibo, name) for name in recibo.__all__])
    )


if __name__ == "__main__":
    stored = json.loads(STORED_VALUES_FILE.read_text()) if STORED_VALUES_FILE.exists() else {}
    serializer = create_serializer()
    merged = {name: serializer.pack(value, name).hex() for name, value in VALUES.items()} | stored
    STORED_VALUES_FILE.write_text(json.dumps(merged, indent=1) + "\n")
