"""Compresses the fixed keys of LangChain's messages, which are most of the bytes between the texts of a chat.

Each phrase is replaced with `_ESCAPE` and its index. `recibo.expand_leaf` in migration 0002 has the same phrases.
They are part of the stored format, so they never change. If LangChain's keys change, only the saving is lost.
"""

_ESCAPE = b"\xc1"
"""Neither UTF-8 nor MessagePack's type codes use this byte."""
_MAX_CONTENT_BYTES = 2048
PHRASES = (
    b"\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content",
    b"\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content",
    b"\xbclangchain_core.messages.tool\xabToolMessage\x89\xa7content",
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type",
    b"\xa4name\xc0\xa2id",
    b"\xaatool_calls\x90",
    b"\xb2invalid_tool_calls\x90\xaeusage_metadata",
    b"\xa8artifact\xc0\xa6status\xa7success",
    b"\xb3model_validate_json",
    b'","additional_kwargs":{},"response_metadata":{},"type":"',
    b'","name":null,"id":"',
    b'","tool_calls":[',
    b'],"invalid_tool_calls":[],"usage_metadata":',
    b'","artifact":null,"status":"success"',
    b'},{"content":"',
)
"""No phrase contains `_ESCAPE` or an index, so none can match a part of a replacement."""
_REPLACEMENTS = [(phrase, _ESCAPE + bytes([index])) for index, phrase in enumerate(PHRASES)]


def compress_message_keys(content: bytes) -> bytes | None:
    """Return `content` with its phrases replaced, or None if it is large, has no message, or contains `_ESCAPE`."""
    if len(content) > _MAX_CONTENT_BYTES or b"additional_kwargs" not in content or _ESCAPE in content:
        return None
    for phrase, replacement in _REPLACEMENTS:
        content = content.replace(phrase, replacement)
    return content


def expand_message_keys(compressed: bytes) -> bytes:
    head, *parts = compressed.split(_ESCAPE)
    return head + b"".join([PHRASES[part[0]] + part[1:] for part in parts])
