"""Hypothesis strategies for the values that a graph's state supports."""

import collections
import dataclasses
import datetime
import enum
import pathlib
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.types import Send
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, field_validator

from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer

deterministic_settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=HealthCheck
)

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Answer(enum.StrEnum):
    YES = "yes"


class Permission(enum.Flag):
    READ = 1
    WRITE = 2


class Base(BaseModel):
    content: Any = Field(None, alias="Content")


class Derived(Base):
    model_config = ConfigDict(extra="allow")
    doubled: int = 0
    _note: Any = PrivateAttr(None)

    @field_validator("doubled")
    @classmethod
    def double_number(cls, number):
        return 2 * number


class ModelContainer(BaseModel):
    model: Base


class Box(BaseModel, Generic[T]):  # noqa: UP046 - users still write generics this way.
    item: T


class RootWrapper(RootModel[Any]):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenDataclass:
    content: Any


@dataclasses.dataclass
class PostInitDataclass:
    content: Any
    count: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.count += 1


class Pair(NamedTuple):
    left: Any
    right: Any


class DeclinedError(Exception):
    def __init__(self, *, code):
        super().__init__("declined")
        self.code = code


serializer = StateSerializer(collect_allowed_classes(pathlib.Path(__file__), list(globals().values())))


def round_trip(value):
    return serializer.loads_typed(serializer.dumps_typed(value))


def build_derived_model(content):
    model = Derived(Content=content, doubled=2, extra_field=content)
    model._note = content
    return model


FIXED_OFFSET_ZONE = datetime.timezone(datetime.timedelta(hours=5, minutes=30), "India")
time_zones = st.sampled_from(
    [None, datetime.UTC, FIXED_OFFSET_ZONE, ZoneInfo("Europe/Lisbon"), ZoneInfo("America/Sao_Paulo")]
)
enums = st.sampled_from([*Colour, *Level, *Answer, Permission.READ | Permission.WRITE, Permission(0)])
integers = st.integers() | st.sampled_from([2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1, 10**30])
texts = st.text(max_size=5) | st.just("a\0b")
hashables = st.recursive(
    st.one_of(st.none(), st.booleans(), integers, texts, st.binary(max_size=3), enums, st.uuids(), st.dates()),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2) | inner.map(FrozenDataclass),
    max_leaves=3,
)
leaves = st.one_of(
    hashables,
    st.floats(),
    st.decimals(),
    st.fractions(),
    st.complex_numbers(),
    st.datetimes(timezones=time_zones),
    st.times(timezones=time_zones),
    st.timedeltas(),
    st.ip_addresses(),
    st.sets(hashables, max_size=3),
    st.just(pathlib.PosixPath("a/b")),
)
WRAPPERS = [
    lambda value: [value],
    lambda value: (value,),
    lambda value: collections.deque([value], 3),
    lambda value: collections.OrderedDict(b=value, a=None),
    lambda value: collections.defaultdict(list, a=value),
    lambda value: Base(Content=value),
    lambda value: ModelContainer(model=build_derived_model(value)),
    lambda value: Box[Base | None](item=build_derived_model(value)),
    lambda value: Box[Box[Any]](item=Box[Any](item=value)),
    lambda value: Box[tuple[Any, ...]](item=(value,)),
    lambda value: Box[Literal["a", 1] | list[Any]](item=[value]),
    lambda value: Pair(value, ()),
    lambda value: Send("node", value),
    lambda value: AIMessage("text", additional_kwargs={"more": value}),
    lambda value: DeclinedError(code=value),
    *(KeyError, RootWrapper, FrozenDataclass, PostInitDataclass),
]


@st.composite
def state_values(draw):
    value = draw(leaves)
    for _ in range(draw(st.integers(0, 4))):
        if draw(st.booleans()):
            value = {draw(hashables): value, draw(hashables): draw(leaves)}
        value = draw(st.sampled_from(WRAPPERS))(value)
    return value
