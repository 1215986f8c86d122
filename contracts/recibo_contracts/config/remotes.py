"""HTTP services and A2A agents in `recibo.yaml`."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from recibo_contracts.config.base import ConfigEntry
from recibo_contracts.ids import Name

_RESERVED_HEADER_PATTERN = re.compile(
    r"recibo-.*|a2a-version|idempotency-key|trace(parent|state)|host|content-.*|(accept|transfer)-encoding", re.I
)


def validate_url(url: str) -> str:
    """Return `url` or raise `ValueError`. The message omits the value, which may contain a secret."""
    try:
        parts = urlsplit(url)
        if re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return url
    except ValueError:
        pass
    raise ValueError("must be an ASCII URL that starts with http:// or https://, with no user or password")


def format_redacted_url(url: str | None, variable: str | None) -> str:
    """Return the origin of `url`, or the name of `variable` if `url` is `None`.

    A path or a query may be a secret, and so may any part of a URL that is read from an environment variable.
    """
    return f"${variable}" if url is None else "/".join(re.split(r"[/?#]", url)[:3])


def _validate_variable_name(name: str) -> str:
    """Return `name` or raise `ValueError`. The message omits the value, which may be the secret itself."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, such as BANK_TOKEN, and never its value")
    if name.startswith("RECIBO_"):
        raise ValueError("must not start with RECIBO_, because Recibo's own settings are not passed on")
    return name


RemoteUrl = Annotated[str, AfterValidator(validate_url)]
ForwardedVariableName = Annotated[str, AfterValidator(_validate_variable_name)]


class A2aFields(ConfigEntry):
    a2a: RemoteUrl | None = None
    """The URL of a remote agent's card, or the base URL that serves `/.well-known/agent-card.json`."""
    a2a_env: ForwardedVariableName | None = None
    """The environment variable that contains the `a2a` URL."""
    token_env: ForwardedVariableName | None = None
    """The environment variable that contains a bearer token."""
    headers_env: dict[Name, ForwardedVariableName] = {}  # noqa: RUF012
    """Maps each header name to the environment variable that contains its value."""

    @property
    def is_a2a(self) -> bool:
        return bool(self.a2a or self.a2a_env)

    @property
    def is_remote(self) -> bool:
        return self.is_a2a

    @model_validator(mode="after")
    def _validate_remote(self) -> Self:
        url_fields = [name for name in ("url", "url_env", "a2a", "a2a_env") if getattr(self, name, None)]
        if len(url_fields) > 1:
            raise ValueError(f"set either `{url_fields[0]}` or `{url_fields[1]}`, not both")
        if (self.token_env or self.headers_env) and not url_fields:
            raise ValueError("`token_env` and `headers_env` belong beside the `url` or `a2a` that they are sent to")
        for header in self.headers_env:
            if _RESERVED_HEADER_PATTERN.fullmatch(header) or (self.token_env and header.lower() == "authorization"):
                raise ValueError(f"Recibo sets the header '{header}', so `headers_env` can't")
        return self


class RemoteFields(A2aFields):
    url: RemoteUrl | None = None
    """The URL of an HTTP service, to which the input is posted."""
    url_env: ForwardedVariableName | None = None
    """The environment variable that contains `url`."""
    lookup_url: RemoteUrl | None = None
    """The URL at which an effect's service reports whether it applied a request."""
    lookup_url_env: ForwardedVariableName | None = None
    """The environment variable that contains `lookup_url`."""

    @property
    def is_remote(self) -> bool:
        return self.is_a2a or bool(self.url or self.url_env)

    @property
    def has_lookup(self) -> bool:
        return bool(self.lookup_url or self.lookup_url_env)

    @model_validator(mode="after")
    def _validate_lookup(self) -> Self:
        if self.lookup_url and self.lookup_url_env:
            raise ValueError("set either `lookup_url` or `lookup_url_env`, not both")
        return self
