"""The contract that the workflow and the specialist share."""

from typing import Literal

from pydantic import BaseModel

from recibo import Capability


class Ticket(BaseModel, frozen=True):
    text: str


class Routing(BaseModel, frozen=True):
    team: Literal["billing", "support"]
    urgent: bool


triage = Capability("triage", Ticket, Routing)
