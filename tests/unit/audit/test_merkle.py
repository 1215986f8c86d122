import hashlib

import pytest

from recibo_platform.audit.merkle import Frontier, Subtree, compute_root, hash_leaf, is_included, list_proof_nodes

# The leaves and the root of Certificate Transparency's reference tests.
REFERENCE_LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
REFERENCE_ROOT = "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"


def compute_rfc_root(leaves):
    """The recursive definition in RFC 9162, section 2.1.1."""
    if len(leaves) < 2:
        return hashlib.sha256(b"".join(b"\x00" + leaf for leaf in leaves)).digest()
    split = max(2**power for power in range(8) if 2**power < len(leaves))
    return hashlib.sha256(b"\x01" + compute_rfc_root(leaves[:split]) + compute_rfc_root(leaves[split:])).digest()


def compute_rfc_path(index, leaves):
    """The recursive definition in RFC 9162, section 2.1.3.1."""
    if len(leaves) == 1:
        return []
    split = max(2**power for power in range(8) if 2**power < len(leaves))
    if index < split:
        return [*compute_rfc_path(index, leaves[:split]), compute_rfc_root(leaves[split:])]
    return [*compute_rfc_path(index - split, leaves[split:]), compute_rfc_root(leaves[:split])]


def test_the_root_matches_the_reference_vector():
    frontier = Frontier()
    for leaf in REFERENCE_LEAVES:
        frontier.append_leaf(hash_leaf(bytes.fromhex(leaf)))
    assert compute_root(frontier.hashes).hex() == REFERENCE_ROOT


@pytest.mark.parametrize("size", [0, 1, 2, 3, 7, 8, 13, 33])
def test_roots_and_proofs_follow_rfc_9162(size):
    leaves, frontier, hashes = [b"%d" % index for index in range(size)], Frontier(), {}
    for index, leaf in enumerate(leaves):
        hashes |= {Subtree(index, height): value for height, value in enumerate(frontier.append_leaf(hash_leaf(leaf)))}
    root = compute_root(frontier.hashes)
    assert root == compute_rfc_root(leaves)
    for index, leaf in enumerate(leaves):
        proof = [compute_root([hashes[subtree] for subtree in node]) for node in list_proof_nodes(index, size)]
        assert proof == compute_rfc_path(index, leaves)
        assert is_included(hash_leaf(leaf), index, size, proof, root)
        assert not is_included(hash_leaf(leaf), index + 1, size, proof, root)
        assert not is_included(hash_leaf(b"other"), index, size, proof, root)
