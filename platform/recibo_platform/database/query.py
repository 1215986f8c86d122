"""Binds typed function declarations to named SQL statements, and defines the interface that executes them."""

import dataclasses
import functools
import re
from collections.abc import Callable, Coroutine, Mapping
from importlib.resources import files
from typing import Any, Never, Protocol, Self, get_args, overload

_PARAMETER = re.compile(r"(?<![:\w]):([a-z_]+)(?=::)")


class Session(Protocol):
    """Executes statements: a connection pool, a transaction, or the test kit's in-memory store."""

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        """Execute `query`. Call the query itself instead of this method, so that its parameters are type-checked."""


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Query[**P, Row]:
    """A statement with the keyword parameters `P`. Calling it with a session executes it and returns its rows."""

    declaration: Callable[P, object]
    row_type: type[Row] | None
    """A `NamedTuple` with the result columns in order, or None if the statement returns no rows."""
    source: str
    """The SQL without comments, with parameters as `:name::type`."""
    text: bytes
    """The SQL as it is sent to PostgreSQL, with parameters as `$1::type`."""
    parameter_names: tuple[str, ...]
    """In the order of their numbers in `text`."""
    is_shared_read: bool = False
    """See `shared_read`."""

    @property
    def name(self) -> str:
        return self.declaration.__name__

    def __call__(self, session: Session, /, *args: P.args, **values: P.kwargs) -> Coroutine[Any, Any, list[Row]]:
        return session.fetch(self, values)

    def with_source(self, source: str) -> Self:
        """Return a query with the same declaration and the SQL `source`, such as a completed template."""
        source, text, parameter_names = _compile(source)
        return dataclasses.replace(self, source=source, text=text, parameter_names=parameter_names)


@overload
def query[**P](declaration: Callable[P, None]) -> Query[P, Never]: ...
@overload
def query[**P, Row](declaration: Callable[P, list[Row]]) -> Query[P, Row]: ...
def query(declaration: Callable[..., Any]) -> Query[..., Any]:
    """Bind `declaration` to the statement of the same name in the `.sql` file beside its module.

    The declaration's body never runs. It has keyword-only parameters, and returns None or a list of a `NamedTuple`.
    """
    statements = read_statements(declaration.__module__)
    if declaration.__name__ not in statements:
        raise LookupError(f"The .sql file of {declaration.__module__} has no line '-- name: {declaration.__name__}'.")
    row_type = next(iter(get_args(declaration.__annotations__["return"])), None)
    return Query(declaration, row_type, *_compile(statements[declaration.__name__]))


def shared_read[**P, Row](statement: Query[P, Row]) -> Query[P, Row]:
    """Mark a statement that reads for many executions at once.

    A payload that cannot be decrypted is returned as None instead of raising an error, so it blocks no other execution.
    """
    return dataclasses.replace(statement, is_shared_read=True)


@functools.cache
def read_statements(module_name: str) -> dict[str, str]:
    """Return the statements in the `.sql` file beside the module `module_name`, by name."""
    package_name, _, stem = module_name.rpartition(".")
    content = files(package_name).joinpath(f"{stem}.sql").read_text("utf-8")
    _, *parts = re.split(r"^-- name: (\w+)$", content, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _compile(source: str) -> tuple[str, bytes, tuple[str, ...]]:
    """Return the `source`, `text` and `parameter_names` of a `Query`."""
    source = re.sub(r"--.*", "", source).strip()
    names = tuple(dict.fromkeys(_PARAMETER.findall(source)))
    return source, _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", source).encode(), names
