"""The allowlist reuses its inspection of each class, and still reflects the classes that exist at each collection."""

import dataclasses
from typing import TypedDict

from langgraph.graph import StateGraph

from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes


@dataclasses.dataclass
class Invoice:
    number: str


@dataclasses.dataclass
class Receipt:
    number: str


class InvoiceState(TypedDict):
    invoices: dict[str, list[Invoice | None]]


class ReceiptState(TypedDict):
    receipt: Receipt


def collect_classes(directory, state_type):
    return set(collect_allowed_classes(directory, [StateGraph(state_type)]).values())


def test_a_subclass_that_is_defined_after_a_collection_is_in_the_next_one(tmp_path):
    earlier_classes = collect_classes(tmp_path, InvoiceState)

    @dataclasses.dataclass
    class CreditNote(Invoice):
        receipt: Receipt

    assert collect_classes(tmp_path, InvoiceState) - earlier_classes == {CreditNote, Receipt}


def test_the_classes_of_an_earlier_collection_are_not_allowed_for_another_graph(tmp_path):
    assert Invoice in collect_classes(tmp_path, InvoiceState)
    assert Invoice not in collect_classes(tmp_path, ReceiptState)


def test_a_workspace_may_reference_an_unhashable_class(tmp_path):
    class ComparableType(type):
        __hash__ = None

    class Column(metaclass=ComparableType):
        pass

    assert Invoice in collect_allowed_classes(tmp_path, [Column, Invoice]).values()
