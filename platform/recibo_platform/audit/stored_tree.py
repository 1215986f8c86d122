"""Computes roots and inclusion proofs from the subtree hashes that are stored with the entries."""

from collections.abc import Collection, Iterable, Mapping

from recibo_platform.audit.digests import encode_hash
from recibo_platform.audit.merkle import Frontier, Subtree, compute_root, decode_hashes, list_proof_nodes, list_subtrees
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def compute_roots(session: Session, tree_sizes: Collection[int]) -> dict[int, str]:
    """Return the root that the tree had at each of `tree_sizes`."""
    nodes = {size: list_subtrees(0, size) for size in tree_sizes}
    hashes = await _load_hashes(session, nodes.values())
    return {size: _hash_node(node, hashes) for size, node in nodes.items()}


async def load_frontier(session: Session, tree_size: int) -> Frontier:
    subtrees = list_subtrees(0, tree_size)
    hashes = await _load_hashes(session, [subtrees])
    return Frontier(tree_size, [hashes.get(subtree, b"") for subtree in subtrees])


async def compute_proofs(session: Session, indexes: Collection[int], tree_size: int) -> dict[int, list[str]]:
    """Return the inclusion proof of each of `indexes` in the tree of `tree_size` entries."""
    proofs = {index: list_proof_nodes(index, tree_size) for index in indexes}
    hashes = await _load_hashes(session, (node for nodes in proofs.values() for node in nodes))
    return {index: [_hash_node(node, hashes) for node in nodes] for index, nodes in proofs.items()}


async def _load_hashes(session: Session, nodes: Iterable[list[Subtree]]) -> dict[Subtree, bytes]:
    indexes = list({subtree.last_index for node in nodes for subtree in node})
    return {
        Subtree(row.entry_index, height): subtree_hash
        for row in await queries.audit.list_subtree_hashes(session, indexes=indexes)
        for height, subtree_hash in enumerate(decode_hashes(row.hashes))
    }


def _hash_node(node: list[Subtree], hashes: Mapping[Subtree, bytes]) -> str:
    """A missing hash gives a wrong result, which every verification rejects."""
    return encode_hash(compute_root([hashes.get(subtree, b"") for subtree in node]))
