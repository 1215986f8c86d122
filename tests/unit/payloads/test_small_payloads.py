"""A small input or output is shared only if it contains the string that a checkpoint shared last."""

import random

import ormsgpack
import pytest

from recibo_platform.database.batch_parameters import MIN_SPLIT_RESULT_BYTES, PayloadBuffer
from recibo_platform.database.payload_reader import StoredBlocks
from recibo_platform.payloads.references import REFERENCE_MARKER, PayloadReference
from recibo_testing.in_memory.payloads import read_payload
from tests.support.payloads.generators import encode_json

TEXT, OTHER_TEXT = (random.Random(seed).randbytes(500).hex() for seed in range(2))


def get_value(payloads, start, size):
    return bytes(payloads.to_bytearray()[start - 1 : start - 1 + size])


@pytest.mark.parametrize("is_committed", [False, True])
def test_an_input_refers_to_the_string_of_a_checkpoint_and_sends_its_block_unless_it_is_committed(is_committed):
    stored_blocks, first_batch, second_batch = StoredBlocks("conversation"), PayloadBuffer(), PayloadBuffer()
    first_batch.add_state(ormsgpack.packb({"note": TEXT}), "execution", stored_blocks)
    (block,) = first_batch.blocks
    if is_committed:
        stored_blocks.digests |= first_batch.digests_by_owner["execution"]
    data = encode_json({"id": 1, "note": TEXT, "reviews": 2})
    value = get_value(second_batch, *second_batch.add_with_latest_string(data, "execution", stored_blocks))
    assert [record["digest"] for record in second_batch.blocks] == ([] if is_committed else [block["digest"]])
    key = bytes.fromhex(block["scope"]), bytes.fromhex(block["digest"])
    blocks = {key: get_value(first_batch, block["start"], block["size"])}
    assert value.startswith(REFERENCE_MARKER)
    assert read_payload(blocks, PayloadReference.from_bytes(value)) == data


def test_an_input_with_another_string_stays_in_its_row():
    stored_blocks, payloads, data = StoredBlocks("conversation"), PayloadBuffer(), encode_json(OTHER_TEXT)
    PayloadBuffer().add_state(ormsgpack.packb(TEXT), "execution", stored_blocks)
    assert get_value(payloads, *payloads.add_with_latest_string(data, "execution", stored_blocks)) == data
    assert payloads.blocks == []


def test_a_direct_result_shares_its_blocks_with_a_later_input():
    stored_blocks, payloads, text = StoredBlocks("conversation"), PayloadBuffer(), TEXT + OTHER_TEXT
    output = encode_json(text)
    value = get_value(
        payloads, *payloads.add_with_latest_string(output, "execution", stored_blocks, MIN_SPLIT_RESULT_BYTES)
    )
    blocks = {
        (bytes.fromhex(block["scope"]), bytes.fromhex(block["digest"])): get_value(
            payloads, block["start"], block["size"]
        )
        for block in payloads.blocks
    }
    assert read_payload(blocks, PayloadReference.from_bytes(value)) == output
    input_payloads = PayloadBuffer()
    input_payloads.add_with_latest_string(encode_json([text] * 3), "execution", stored_blocks)
    assert {block["digest"] for block in payloads.blocks} <= {block["digest"] for block in input_payloads.blocks}
