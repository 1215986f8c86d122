"""Verifies exported evidence with nothing but public keys."""

import functools
from base64 import b64decode

from pydantic_core import to_json

from recibo_contracts.http import Evidence
from recibo_platform.audit.call_records import MISSING_STATE
from recibo_platform.audit.digests import SALT_LENGTH, compute_digest
from recibo_platform.audit.documents import TreeHead, is_signed_by, parse_entry, parse_trusted_head
from recibo_platform.audit.findings import Finding, describe_entry, format_parts
from recibo_platform.audit.merkle import hash_leaf, is_included

# All entries of a page have the same head.
_parse_head = functools.lru_cache(maxsize=4)(parse_trusted_head)


def check_evidence(evidence: Evidence, public_keys: frozenset[str]) -> Finding | None:
    entry, label = parse_entry(evidence.entry), f"entry {evidence.index}"
    if (head := _parse_head(to_json(evidence.tree_head).decode(), public_keys)) is None:
        return Finding("altered", label, "Its tree head was changed, or was signed with another key.")
    if entry is None or not _has_valid_proof(evidence, head):
        return Finding("altered", label, "It is not in the signed tree.")
    description = describe_entry(entry)
    is_signed = entry.type != "action" or is_signed_by(evidence.entry, head.list_keys_at(evidence.index))
    if not (is_signed or head.allows_unsigned(entry)):
        return Finding("inserted", entry.subject, f"No key of this log signed the {description}.")
    salt = (evidence.salt or "").encode()
    if changed_names := [
        name
        for name, text in evidence.payloads.items()
        if not (len(salt) == SALT_LENGTH and entry.digests.get(name) == compute_digest(salt, name, text.encode()))
    ]:
        return Finding("altered", entry.subject, f"The {description} differs in: {format_parts(changed_names)}.")
    missing_names = entry.digests.keys() - evidence.payloads.keys()
    if entry.state == MISSING_STATE or (entry.state == "completed" and salt and missing_names):
        return Finding("removed", entry.subject, f"The {description} lacks: {format_parts(missing_names) or 'all'}.")
    return None


def _has_valid_proof(evidence: Evidence, head: TreeHead) -> bool:
    try:
        proof, root = list(map(b64decode, evidence.proof)), b64decode(head.root)
    except ValueError:
        return False
    return is_included(hash_leaf(evidence.entry.encode()), evidence.index, head.size, proof, root)
