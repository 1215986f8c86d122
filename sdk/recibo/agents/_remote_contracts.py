"""The default contract of a remote service or agent whose entry has no `contract`."""

from typing import Any

from recibo.contracts import Contract, Effect
from recibo.plans.turns import Turn, UntypedCapability
from recibo_contracts.serialization.codec import Codec


class _AnyCapability(UntypedCapability):
    def get_output_codec(self, input: Any) -> Codec[Any]:
        return super().get_output_codec(input) if isinstance(input, Turn) else self.output


def create_untyped_contract(name: str, is_effect: bool, *, repeatable: bool = False) -> Contract[Any, Any]:
    """Return a contract for any JSON input and output. The ledger validates the output against the caller's type."""
    any_type: Any = Any
    return Effect(name, any_type, any_type, repeatable=repeatable) if is_effect else _AnyCapability(name)
