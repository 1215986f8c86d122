"""The test kit. Each name is imported lazily, so that a worker under test does not import pytest."""

lazy from recibo_testing.conformance.probe import Finding, Inquiry, look_up, probe, probe_pay, request_payment
lazy from recibo_testing.conformance.suite import SpecialistConformance
lazy from recibo_testing.fake_provider.server import Provider, Reply, Request, ToolCall
lazy from recibo_testing.mesh import Mesh
lazy from recibo_testing.run import NotDeterministic, Run

__all__ = [
    "Finding",
    "Inquiry",
    "Mesh",
    "NotDeterministic",
    "Provider",
    "Reply",
    "Request",
    "Run",
    "SpecialistConformance",
    "ToolCall",
    "look_up",
    "probe",
    "probe_pay",
    "request_payment",
]
