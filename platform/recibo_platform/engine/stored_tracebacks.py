"""Keeps payloads out of tracebacks, which are stored as plaintext."""

import re

from recibo_platform.encryption.keyring import keyring
from recibo_platform.observability.tracebacks import CONTINUATION_PREFIX

_MESSAGE = re.compile(rf"^([^\s:]+): .*|\n{re.escape(CONTINUATION_PREFIX)}.*", re.MULTILINE)


def prepare_stored_traceback(text: str | None) -> str | None:
    """Remove the exceptions' messages if encryption is on. They may quote a payload."""
    return _MESSAGE.sub(r"\1", text) if text and keyring.active_key_prefix else text
