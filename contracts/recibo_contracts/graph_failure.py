"""The stored form of a graph's failure."""

from recibo_contracts.errors import Failure


class GraphFailure(Failure):
    """A reader that parses it as a `Failure` drops these fields, so only the diagnostics routes return them."""

    node: str | None = None
    """The node of the root graph that raised the exception."""
    traceback: str | None = None
