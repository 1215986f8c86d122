"""Builds a graph's `runtime.context` from the caller's identity and context fields, validated against its schema."""

import dataclasses
from typing import Any

from pydantic import BaseModel

from recibo_contracts import messages
from recibo_contracts.errors import InvalidPayload, SetupError, describe_error
from recibo_contracts.ids import suggest_name
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.exact_json import parse_json, replace_rounded_floats
from recibo_contracts.serialization.type_hints import complete_model, create_typed_dict, get_hints
from recibo_orchestrator.failures import InvalidInput
from recibo_orchestrator.loading.field_types import resolve_input_field_type

CALLER_FIELD = "caller"
CALLER_ROLES_FIELD = "caller_roles"


def parse_caller_context(data: bytes) -> messages.CallerContext:
    """Parse a stored context. Pydantic's parser would round its decimals."""
    return messages.CallerContext.model_validate(parse_json(data))


class ContextSchema:
    """A flow's context type: a Pydantic model, a dataclass, a `TypedDict`, or none."""

    def __init__(self, flow_name: str, schema: Any, caller_as: str = CALLER_FIELD, is_current: bool = True) -> None:
        self._description = f"The context of '{flow_name}'"
        self._schema = schema
        self.caller_as = caller_as
        self._field_names: dict[str, str] = {}
        """Maps each accepted name or alias to the name of its field."""
        self._codec: Codec[Any] | None = None
        self._default_codec: Codec[Any] | None = None
        """Used unless a strict caller supplies fields. It treats all the keys of a `TypedDict` as optional."""
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            complete_model(schema)
            fields = schema.model_fields
            aliases = {field.validation_alias: name for name, field in fields.items()}
            self._field_names = {alias: name for alias, name in aliases.items() if isinstance(alias, str)}
            self._field_names |= {name: name for name in fields}
            self._codec = self._default_codec = Codec(schema, self._description, accepts_aliases=False)
            self._codec.resolve_type()
        elif dataclasses.is_dataclass(schema):
            init_fields = [field for field in dataclasses.fields(schema) if field.init]
            required_names = {
                field.name for field in init_fields if field.default is field.default_factory is dataclasses.MISSING
            }
            self._field_names = {field.name: field.name for field in init_fields}
            self._codec = self._default_codec = self._build_codec(required_names)
        elif hasattr(schema, "__required_keys__"):
            self._field_names = {name: name for name in get_hints(schema)}
            # LangGraph runs such a graph with no context at all, and its nodes read the keys with `get`.
            self._codec, self._default_codec = (
                self._build_codec(set(schema.__required_keys__)),
                self._build_codec(set()),
            )
        self._factories = list_default_factories(schema)
        if is_current and self._codec and caller_as not in (CALLER_FIELD, *self._field_names.values()):
            raise SetupError(
                f"{self._description} has no field '{caller_as}', its `caller_as`. "
                f"{suggest_name(caller_as, self._field_names)}"
            )

    def _build_codec(self, required_names: set[str]) -> Codec[Any]:
        annotations = get_hints(self._schema)
        fields = {name: resolve_input_field_type(annotations.get(name, Any)) for name in self._field_names}
        return Codec(create_typed_dict("Context", fields, required_names), self._description)

    def _select_fields(self, caller_context: messages.CallerContext) -> dict[str, Any]:
        """A run's config also has values for `config["configurable"]` alone, which the schema need not declare."""
        if caller_context.config is None:
            return caller_context.fields
        caller_names = (CALLER_FIELD, CALLER_ROLES_FIELD, self.caller_as)
        return {
            name: value
            for name, value in caller_context.config.configurable.items()
            if self._field_names.get(name, name) not in caller_names and (not self._codec or name in self._field_names)
        } | caller_context.fields

    def reject_unknown_fields(self, caller_context: messages.CallerContext) -> None:
        """Check the nested fields of a new execution's context. A stored context has already been accepted."""
        if self._codec:
            values = {
                self._field_names[name]: value
                for name, value in caller_context.fields.items()
                if name in self._field_names
            }
            self._codec.reject_unknown_fields(values)

    @property
    def has_validation(self) -> bool:
        return self._codec is not None

    def find_default_factories(self, caller_context: messages.CallerContext) -> dict[str, Any]:
        """Return the `default_factory` of each field that neither `caller_context` nor the caller sets."""
        if not self._factories:
            return {}
        supplied_names = {
            CALLER_FIELD,
            CALLER_ROLES_FIELD,
            self.caller_as,
            *(self._field_names.get(name, name) for name in self._select_fields(caller_context)),
        }
        return {name: factory for name, factory in self._factories.items() if name not in supplied_names}

    def _create_instance(self, value: Any, defaults: dict[str, Any]) -> Any:
        if dataclasses.is_dataclass(self._schema) and isinstance(self._schema, type):
            value = self._schema(
                **value, **{name: default for name, default in defaults.items() if name in self._field_names}
            )
            defaults = {name: default for name, default in defaults.items() if name not in self._field_names}
        for name, default in defaults.items():  # A default is not validated, and the instance may be frozen.
            object.__setattr__(value, name, default)
        return value

    def build_context(
        self,
        caller: str,
        caller_context: messages.CallerContext,
        *,
        strict: bool,
        defaults: dict[str, Any] | None = None,
    ) -> Any:
        """Return the value of `runtime.context`, or raise `InvalidInput`.

        Unless `strict`, fields that the schema lacks are dropped, because they were meant for a parent execution or an
        earlier version of the flow. `defaults` has values to use instead of calling the fields' default factories.
        """
        caller_fields = {CALLER_FIELD: caller, self.caller_as: caller, CALLER_ROLES_FIELD: list(caller_context.roles)}
        values = {
            self._field_names.get(name, name): value for name, value in self._select_fields(caller_context).items()
        }
        for name in values if strict else ():
            if name in caller_fields:
                raise InvalidInput(
                    f"{self._description} gets '{name}' from the caller. To set another caller, use `on_behalf_of`."
                )
            if self._codec and name not in self._field_names:
                raise InvalidInput(
                    f"{self._description} has no field '{name}'. {suggest_name(name, self._field_names)}"
                )
        codec = self._codec if caller_context.fields and strict else self._default_codec
        if codec is None:
            return replace_rounded_floats(values) | caller_fields
        try:
            value = codec.decode_value(
                {name: value for name, value in (values | caller_fields).items() if name in self._field_names}
            )
            return self._create_instance(value, defaults or {})
        except InvalidPayload as error:
            raise InvalidInput(str(error)) from None
        except Exception as error:  # A user's validator may raise anything.
            raise InvalidInput(f"{self._description} is not valid: {describe_error(error)}") from None


def list_default_factories(schema: Any) -> dict[str, Any]:
    """Return the `default_factory` of each field of a Pydantic model or a dataclass that has one."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return {name: field.default_factory for name, field in schema.model_fields.items() if field.default_factory}
    fields = dataclasses.fields(schema) if dataclasses.is_dataclass(schema) else ()
    return {field.name: field.default_factory for field in fields if field.default_factory is not dataclasses.MISSING}
