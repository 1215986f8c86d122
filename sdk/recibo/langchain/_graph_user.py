"""The user object that graphs, graph factories and `Auth` handlers receive."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, override


class GraphUser(Mapping[str, Any]):
    """Implements `langgraph_sdk.auth.types.BaseUser`. Each field is both an item and an attribute."""

    __slots__ = ("_fields",)

    def __init__(self, identity: str, permissions: Sequence[str], attributes: Mapping[str, Any]) -> None:
        defaults = {"display_name": identity, "is_authenticated": True}
        self._fields: dict[str, Any] = {
            **defaults,
            **attributes,
            "identity": identity,
            "permissions": list(permissions),
        }

    def to_configurable(self) -> dict[str, Any]:
        """Return the entries of `config["configurable"]` that describe the user."""
        return {
            "langgraph_auth_user": self,
            "langgraph_auth_user_id": self.identity,
            "langgraph_auth_permissions": self.permissions,
        }

    # A runtime protocol check doesn't see what `__getattr__` provides.

    @property
    def identity(self) -> str:
        return str(self._fields["identity"])

    @property
    def display_name(self) -> str:
        return str(self._fields["display_name"])

    @property
    def is_authenticated(self) -> bool:
        return bool(self._fields["is_authenticated"])

    @property
    def permissions(self) -> Sequence[str]:
        return list(self._fields["permissions"])

    def __getattr__(self, name: str) -> Any:
        if name == "_fields" or name not in self._fields:  # `copy` and `pickle` create an instance without fields.
            raise AttributeError(f"The user has no field '{name}'.")
        return self._fields[name]

    @override
    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    @override
    def __len__(self) -> int:
        return len(self._fields)

    @override
    def __repr__(self) -> str:
        """Omit the other fields, so that a logged config shows no credential."""
        return f"GraphUser(identity={self.identity!r})"
