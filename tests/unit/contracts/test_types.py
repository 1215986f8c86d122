"""Types flow from a contract to its calls and handlers. Strict mypy also reports an `ignore` that is unused."""

import pytest
from mypy import api

# The user's code needs no framework and no test kit, and the analysis of these packages takes a minute.
MYPY_CONFIG = """
[mypy]
[mypy-agents.*,agno.*,crewai.*,openai.*,pydantic_ai.*,langchain_core.*,langchain_openai.*,langgraph.*,recibo_testing.*]
follow_imports = skip
"""
USER_CODE = """
from typing import assert_type
from uuid import UUID, uuid4

from pydantic import BaseModel

from recibo import Capability, Context, Effect, ask, delegate, effect, perform, record, specialist, wait_for

class Order(BaseModel): ...
class Risk(BaseModel): ...

review = Capability("review", Order, Risk)
pay = Effect("pay", Order, int)

async def fetch() -> list[str]: return []

async def node() -> None:
    assert_type(await delegate(review, Order()), Risk)
    assert_type(await perform(pay, Order(), key="k"), int)
    assert_type(await ask("How risky?", Risk), Risk)
    assert_type(await wait_for("go", list[int]), list[int])
    assert_type(await record("id", uuid4), UUID)
    assert_type(await record("rows", fetch), list[str])
    await delegate(review, Risk())  # type: ignore
    await perform(pay, "order")  # type: ignore
    await delegate(pay, Order())  # type: ignore
    await perform(review, Order())  # type: ignore
    await record("id", uuid4())  # type: ignore

def find(order: Order, ctx: Context) -> int | None: return None
def find_text(order: Order, ctx: Context) -> str | None: return None

@specialist(review)
async def coroutine(order: Order, ctx: Context) -> Risk: return Risk()

@effect(pay, lookup=find)
def plain(order: Order, ctx: Context) -> int: return 1

@specialist(review)  # type: ignore
async def wrong_input(order: Risk, ctx: Context) -> Risk: return order

@specialist(review)  # type: ignore
async def wrong_output(order: Order, ctx: Context) -> Order: return order

@effect(pay)  # type: ignore
def may_return_nothing(order: Order, ctx: Context) -> int | None: return None

effect(pay, lookup=find_text)  # type: ignore
"""


@pytest.mark.slow
def test_mypy_infers_call_results_and_rejects_mistyped_inputs_and_handlers(tmp_path):
    (file := tmp_path / "user.py").write_text(USER_CODE)
    (config := tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    report, errors, status = api.run(["--strict", f"--config-file={config}", f"--cache-dir={tmp_path}", str(file)])
    assert status == 0, report + errors
