"""Utilities of the built-in handlers: loading user objects, reading environment variables and masking secrets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recibo._member_names import find_misspelled_member
from recibo.agents._contracts import ObjectLoader
from recibo.errors import NonRetryable
from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.redaction import get_credentials, mask_values

MAX_STDERR_BYTES = 64 * 1024
_STDERR_TAIL_CHARS = 500


def load_object(
    import_object: ObjectLoader,
    import_path: str,
    config_path: ConfigPath,
    methods: Sequence[str],
    requires_all_methods: bool = True,
) -> Any:
    """Import a user's object and check that it has `methods`. A class is instantiated with no arguments.

    Raises:
        ConfigError: A method is missing or misspelled, or the class requires arguments.
    """
    imported = import_object(import_path, config_path)
    if error_message := find_misspelled_member(imported, tuple(methods)):
        raise ConfigError(config_path, error_message)
    method_presence = [callable(getattr(imported, method, None)) for method in methods]
    if not (all(method_presence) if requires_all_methods else any(method_presence)):
        raise ConfigError(
            config_path, f"'{import_path}' must have {(' and ' if requires_all_methods else ' or ').join(methods)}"
        )
    try:
        return imported() if isinstance(imported, type) else imported
    except TypeError:
        raise ConfigError(
            config_path, f"the class '{import_path}' requires arguments. Remove them, or name an instance of the class"
        ) from None


def read_required_variables(names: Iterable[str], description: str) -> dict[str, str]:
    """Return the environment variables `names`. If one is unset, raise `NonRetryable`, naming `description`."""
    try:
        return {name: os.environ[name] for name in names}
    except KeyError as error:
        raise NonRetryable(
            f"{description} needs the variable {error.args[0]}, which is not set for this worker."
        ) from None


def mask_credentials(text: str, variables: Mapping[str, str]) -> str:
    """Mask the values of those `variables` that are credentials.

    Error messages mask every variable. A result masks fewer, because a variable may be a setting, such as a region,
    that a correct result contains.
    """
    return mask_values(text, get_credentials(variables))


def format_stderr_tail(stderr: bytes, secrets: Iterable[str]) -> str:
    """Return the end of a program's `stderr`. Masking precedes truncation, which could otherwise split a secret."""
    return mask_values(stderr.decode(errors="replace"), secrets).strip()[-_STDERR_TAIL_CHARS:]
