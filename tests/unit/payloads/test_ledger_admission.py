"""The ledger's bound on the outputs and chunks that it holds."""

import asyncio
from types import SimpleNamespace

import pytest

from recibo_contracts.errors import Unavailable
from recibo_contracts.limits import MIB
from recibo_ledger.rpc.payload_admission import PayloadAdmission


def build_request(worker, output_size):
    return SimpleNamespace(worker=worker, reports=[SimpleNamespace(output_size=output_size)])


async def test_a_large_output_waits_and_only_its_latest_request_is_processed():
    admission = PayloadAdmission(64 * MIB)
    with await admission.reserve_outputs("work", build_request("first", 30 * MIB)):
        original, resent = [
            asyncio.create_task(admission.reserve_outputs("work", build_request("second", 30 * MIB))) for _ in range(2)
        ]
        await asyncio.sleep(0)
        (await admission.reserve_outputs("work", build_request("third", 0))).release()
        assert not (original.done() or resent.done())
    with pytest.raises(Unavailable, match="resent"):
        await original
    assert (await resent).byte_count > 30 * MIB


def test_a_chunk_beyond_the_budget_is_dropped():
    admission = PayloadAdmission(8 * MIB)
    with admission.reserve_chunk(), pytest.raises(Unavailable, match="chunks"):
        admission.reserve_chunk()
    admission.reserve_chunk().release()
