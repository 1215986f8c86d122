"""The audit log: a signed Merkle tree of effects, decisions and operator actions."""
