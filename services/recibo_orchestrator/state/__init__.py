"""The in-memory records that every other subpackage shares: calls, task attempts, branches and tool runs."""
