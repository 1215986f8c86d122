"""The capability that a specialist serves, and the tools that it offers, in the conformance suite."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from recibo import Approval, Capability, Effect, blocking, perform

DIRECTORY_VARIABLE = "CONFORMANCE_DIRECTORY"
TOOL_LOG_FILENAME = "tools.log"
PAYMENT_LOG_FILENAME = "payments.log"
APPROVAL_THRESHOLD = 100
SLOW_KEY_SUFFIX = "slow"
"""A key with this suffix delays `look_up`, so that a tool loop reaches its deadline before a framework's step limit."""


# The docstrings of `Inquiry`, `Finding` and `look_up` would be sent to the model, so comments document them instead.


# The input of `probe`. `marker` identifies the execution, and `text` must reach the model unchanged.
class Inquiry(BaseModel, frozen=True):
    marker: str
    text: str = ""


# The output of `probe`. `marker` repeats the inquiry's marker, and the scripted model sets `score`.
class Finding(BaseModel, frozen=True):
    marker: str
    score: int


probe = Capability("probe", Inquiry, Finding, timeout=120, attempts=2, backoff=0.05)
"""The capability that the specialist under test implements."""


# The tool that the specialist offers. It logs `key` for the suite's assertions, and returns a text that contains `key`.
def look_up(key: str) -> str:
    """Look up the record with this key."""
    append_to_log(TOOL_LOG_FILENAME, key)
    if key.endswith(SLOW_KEY_SUFFIX):
        time.sleep(0.3)
    return f"The record of {key}."


class ProbePayment(BaseModel, frozen=True):
    """Pay the amount for the key."""

    key: str
    amount: int


probe_pay = Effect(
    "pay", ProbePayment, str, approval=Approval(roles=["operator"], threshold=("amount", APPROVAL_THRESHOLD))
)
"""The effect that the specialist offers as the tool `pay`. It is not idempotent, so each repetition is logged."""

unlisted_pay = Effect("unlisted-pay", ProbePayment, str)
"""An effect that has a worker, and that the specialist's entry does not list."""


# An ordinary tool that requests an effect. It blocks, so the specialist must run it in a thread.
def request_payment(key: str, amount: int, effect_name: str) -> str:
    """Request a payment through the named effect."""
    effect = probe_pay if effect_name == probe_pay.name else unlisted_pay
    return blocking(perform(effect, ProbePayment(key=key, amount=amount)))


def append_to_log(filename: str, line: str) -> None:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        with Path(directory, filename).open("a") as log:
            log.write(f"{line}\n")
