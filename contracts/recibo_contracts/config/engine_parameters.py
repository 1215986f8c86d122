"""The `parameters` of an engine in `recibo.yaml`."""

from typing import Annotated, Literal

from pydantic import Field

from recibo_contracts.config.base import ConfigEntry

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
"""In ascending order."""


class EngineParameters(ConfigEntry):
    """The values for Chat Completions parameters that a request does not set.

    No parameter here can raise a request's maximum cost, which the gateway computes from the caller's request.
    """

    reasoning_effort: ReasoningEffort | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    seed: int | None = None
