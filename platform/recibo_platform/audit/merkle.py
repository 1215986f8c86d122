"""The Merkle tree of RFC 9162, section 2.1, with no I/O."""

from base64 import b64decode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from recibo_platform.audit.digests import encode_hash

_HASH_BYTES = 32


class Subtree(NamedTuple):
    """The complete subtree of `2 ** height` leaves that ends with the leaf `last_index`."""

    last_index: int
    height: int


@dataclass(slots=True)
class Frontier:
    """The hashes of a tree's maximal complete subtrees, largest first. An append needs nothing else."""

    size: int = 0
    hashes: list[bytes] = field(default_factory=list)

    def append_leaf(self, leaf_hash: bytes) -> list[bytes]:
        """Return the hashes of the complete subtrees that end with the new leaf, by height."""
        subtree_hashes, remaining_bits = [leaf_hash], self.size
        while remaining_bits & 1:
            subtree_hashes.append(hash_children(self.hashes.pop(), subtree_hashes[-1]))
            remaining_bits >>= 1
        self.hashes.append(subtree_hashes[-1])
        self.size += 1
        return subtree_hashes


def hash_leaf(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def hash_children(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def compute_root(subtree_hashes: Sequence[bytes]) -> bytes:
    """Return the hash of a range of leaves, from those of its maximal complete subtrees, largest first."""
    if not subtree_hashes:
        return sha256().digest()
    root = subtree_hashes[-1]
    for left in reversed(subtree_hashes[:-1]):
        root = hash_children(left, root)
    return root


def list_subtrees(start: int, end: int) -> list[Subtree]:
    """Return the maximal complete subtrees of the node that covers the leaves from `start` up to `end`."""
    subtrees = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        subtrees.append(Subtree(start - 1, height))
    return subtrees


def list_proof_nodes(index: int, tree_size: int) -> list[list[Subtree]]:
    """Return the subtrees of each node in the inclusion proof of the leaf `index`, starting at the leaf's sibling."""
    nodes, start, end = [], 0, tree_size
    while end - start > 1:
        split = start + (1 << (end - start - 1).bit_length() - 1)
        if index < split:
            nodes.append(list_subtrees(split, end))
            end = split
        else:
            nodes.append(list_subtrees(start, split))
            start = split
    return nodes[::-1]


def is_included(leaf_hash: bytes, index: int, tree_size: int, proof: Sequence[bytes], root: bytes) -> bool:
    nodes = list_proof_nodes(index, tree_size)
    if not 0 <= index < tree_size or len(nodes) != len(proof):
        return False
    node_hash = leaf_hash
    for subtrees, sibling in zip(nodes, proof, strict=True):
        is_left_sibling = subtrees[0].last_index < index
        node_hash = hash_children(sibling, node_hash) if is_left_sibling else hash_children(node_hash, sibling)
    return node_hash == root


def encode_hashes(hashes: Iterable[bytes]) -> str:
    return encode_hash(b"".join(hashes))


def decode_hashes(text: str) -> list[bytes]:
    """Invert `encode_hashes`. Return an empty list if `text` is not base64."""
    try:
        data = b64decode(text, validate=True)
    except ValueError:
        return []
    return [data[start : start + _HASH_BYTES] for start in range(0, len(data), _HASH_BYTES)]
