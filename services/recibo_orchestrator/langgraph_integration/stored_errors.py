"""Stores an exception that the serializer rejects, so that a resumed error handler receives one of the same class.

The stored value is an instance of the built-in base class, which any reader can load, with the details in an attribute.
Loading imports nothing and calls no constructor but the built-in one.
"""

import builtins
import contextlib
from collections.abc import Callable
from typing import Any

from recibo_contracts.errors import describe_error

_DETAILS_ATTRIBUTE = "recibo_stored_error"


def create_substitute_error(
    error: BaseException, to_storable: Callable[[BaseException], BaseException]
) -> BaseException:
    """Return the value to store for `error`. A library's attributes may hold credentials, so only numbers are kept."""
    classes = type(error).__mro__
    base: type[Exception] = next((cls for cls in classes if _accepts_message_argument(cls)), Exception)
    substitute = base(describe_error(error))
    attributes = {name: value for name, value in vars(error).items() if type(value) in (int, bool, type(None))}
    if notes := getattr(error, "__notes__", None):  # LangGraph adds one with the task's name.
        attributes["__notes__"] = [str(note).encode(errors="replace").decode() for note in notes]
    message = _get_message(error)
    has_plain_arguments = error.args in ((), (message,))
    details: dict[str, Any] = {
        "classes": [[cls.__module__, cls.__qualname__] for cls in classes if issubclass(cls, Exception)],
        "message": message,
        "arguments": [message] if error.args else [],
        "attributes": attributes,
        "is_complete": has_plain_arguments and len(attributes) == len(vars(error)),
    }
    if isinstance(error, ExceptionGroup):
        members = [to_storable(member) for member in error.exceptions]
        details |= {"arguments": [error.message, members], "is_complete": all(map(is_fully_restorable, members))}
    setattr(substitute, _DETAILS_ATTRIBUTE, details)
    return substitute


def is_fully_restorable(stored: BaseException) -> bool:
    """Return whether loading `stored` restores all the arguments and attributes of the original exception."""
    return bool(vars(stored).get(_DETAILS_ATTRIBUTE, {}).get("is_complete", True))


def restore_error(stored: BaseException) -> BaseException:
    """Return the exception that `stored` represents, as its most specific class that this process has loaded."""
    details = vars(stored).get(_DETAILS_ATTRIBUTE)
    if details is None:
        return stored
    if len(details["arguments"]) == 2:  # The message and the members of an `ExceptionGroup`.
        details = details | {"arguments": [details["arguments"][0], list(map(restore_error, details["arguments"][1]))]}
    loaded_classes = _index_exception_classes()
    for module, name in details["classes"]:
        if cls := loaded_classes.get((module, name)):
            with contextlib.suppress(TypeError):  # An extension's class may reject the built-in constructor.
                return _instantiate_error(cls, details)
    return stored


def _instantiate_error(cls: type[Exception], details: dict[str, Any]) -> Exception:
    base = next(ancestor for ancestor in cls.__mro__ if getattr(builtins, ancestor.__name__, None) is ancestor)
    error: Exception = base.__new__(cls, *details["arguments"])
    error.args = tuple(details["arguments"])
    vars(error).update(details["attributes"])
    if _get_message(error) != details["message"] and cls is not base:  # Its `__str__` needs an omitted attribute.
        namespace = {"__str__": lambda _: details["message"], "__module__": cls.__module__, "__slots__": ()}
        error.__class__ = type(cls.__name__, (cls,), namespace | {_DETAILS_ATTRIBUTE: None})
    return error


def _get_message(error: BaseException) -> str:
    try:
        return str(error).encode(errors="replace").decode()
    except Exception:
        return ""


def _index_exception_classes() -> dict[tuple[str, str], type[Exception]]:
    """Return the loaded exception classes by module and name. If names collide, the last definition is used."""
    classes: list[type[Exception]] = [Exception]
    for cls in classes:
        classes += [subclass for subclass in type.__subclasses__(cls) if _DETAILS_ATTRIBUTE not in vars(subclass)]
    return {(cls.__module__, cls.__qualname__): cls for cls in classes}


def _accepts_message_argument(cls: type) -> bool:
    is_built_in = cls.__module__ == "builtins" and issubclass(cls, Exception)
    return is_built_in and cls not in (ExceptionGroup, *UnicodeError.__subclasses__())
