"""The contract of both frameworks' agents. The input names the engine, so that one worker can test every engine."""

from pydantic import BaseModel

from recibo import Capability


class Question(BaseModel, frozen=True):
    city: str
    engine: str


class Forecast(BaseModel, frozen=True):
    city: str
    degrees: int


def build_capability(name):
    return Capability(name, Question, Forecast, timeout=300, attempts=2, backoff=0.05)


def weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is 19 degrees in {city}."
