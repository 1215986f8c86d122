"""Seeded property tests of the encoding of payloads as shared blocks."""

import dataclasses
import random

import pytest

from recibo_contracts.errors import InvalidPayload
from recibo_platform.encryption.keyring import Damaged, MissingKey, keyring
from recibo_platform.payloads import encoding
from recibo_platform.payloads.cache import MIN_CACHED_BYTES, CachedPayload, PayloadCache
from recibo_platform.payloads.encoding import encode_payload
from recibo_platform.payloads.references import REFERENCE_MARKER, PayloadReference, compute_scope
from recibo_platform.payloads.splitting import split_payload
from recibo_testing.in_memory.payloads import read_payload
from tests.support.payloads.generators import ENCODERS, encode_json, generate_message, generate_payload
from tests.support.payloads.keys import encryption_keys, generate_key  # noqa: F401

pytestmark = pytest.mark.usefixtures("encryption_keys")
SCOPE = compute_scope("conversation")


class BlockStore:
    def __init__(self):
        self.blocks, self.digests, self.byte_count = {}, set(), 0

    def write_payload(self, data):
        value, blocks, _ = encode_payload(data, SCOPE, self.digests.__contains__)
        self.blocks |= {(SCOPE, digest): block for digest, block in blocks.items()}
        self.digests |= blocks.keys()
        self.byte_count += len(value) + sum(map(len, blocks.values()))
        return value

    def read_payload(self, value):
        if value.startswith(REFERENCE_MARKER):
            return read_payload(self.blocks, PayloadReference.from_bytes(value))
        return keyring.decrypt(value)


def test_every_payload_is_restored_exactly():
    store = BlockStore()
    values = {seed: store.write_payload(generate_payload(seed)) for seed in range(200)}
    assert sum(value.startswith(REFERENCE_MARKER) for value in values.values()) > 150
    for seed, value in values.items():
        assert b"".join(split_payload(generate_payload(seed)).parts) == generate_payload(seed), seed
        assert store.read_payload(value) == generate_payload(seed), seed


def test_a_payload_above_the_size_for_coarse_parts_is_restored_exactly():
    generator, store = random.Random(0), BlockStore()
    data = encode_json([generator.randbytes(size).hex() for size in (10, 2_200_000, 3000, *[50] * 5000)])
    assert store.read_payload(store.write_payload(data)) == data
    assert len(store.blocks) < 300


def test_a_range_of_a_reference_is_that_slice_of_the_payload():
    generator, store = random.Random(0), BlockStore()
    data = encode_json([generate_message(generator) for _ in range(30)])
    reference = PayloadReference.from_bytes(store.write_payload(data))
    for _ in range(100):
        start, end = sorted(generator.choice((0, 1, len(data), generator.randrange(len(data)))) for _ in range(2))
        assert read_payload(store.blocks, dataclasses.replace(reference, start=start, end=end)) == data[start:end]


def append_message(messages, message, generator):
    messages.append(message)


def prepend_message(messages, message, generator):
    messages.insert(0, message)


def append_and_replace_message(messages, message, generator):
    messages.append(message)
    messages[generator.randrange(len(messages))] = generate_message(generator)


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("edit", [append_message, prepend_message, append_and_replace_message])
def test_each_version_of_an_edited_list_is_restored_and_costs_about_the_size_of_its_edit(encode, edit):
    generator, store, messages, versions = random.Random(1), BlockStore(), [], []
    for _ in range(150):
        edit(messages, generate_message(generator), generator)
        versions.append((data := encode(messages), store.write_payload(data)))
    assert all(store.read_payload(value) == data for data, value in versions[::7])
    # Storing every version in full would take 75 times the size of the last one.
    assert store.byte_count < 6 * len(versions[-1][0])


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("text_size", [20, 600])
def test_an_append_splits_only_the_end_and_yields_the_blocks_of_a_full_encoding(encode, text_size, monkeypatch):
    def split_and_record(data, offset):
        split_sizes.append(len(data) - offset)
        return split_payload(data, offset)

    generator, store, split_sizes = random.Random(3), BlockStore(), []
    messages = [{"content": generator.randbytes(text_size).hex()} for _ in range(100_000 // text_size)]
    monkeypatch.setattr(encoding, "split_payload", split_and_record)
    for count in range(len(messages) - 20, len(messages) + 1):
        value = store.write_payload(encode(messages[:count]))
    assert max(split_sizes[1:]) < split_sizes[0] / 10
    assert store.read_payload(value) == encode(messages)
    assert PayloadReference.from_bytes(value).list_entries() == encode_payload(encode(messages), SCOPE).entries


def test_a_cached_payload_whose_blocks_are_not_stored_is_encoded_in_full():
    data = encode_json([f"{index:0300}" for index in range(200)])
    BlockStore().write_payload(data)
    store = BlockStore()
    assert store.read_payload(store.write_payload(data)) == data


def test_the_cache_evicts_the_least_recently_updated_conversation():
    cache = PayloadCache(max_bytes=2 * MIN_CACHED_BYTES)
    payloads = [CachedPayload(bytes(MIN_CACHED_BYTES), 0, []) for _ in range(4)]
    cache.add_payload(b"a", payloads[0], None)
    cache.add_payload(b"b", payloads[1], None)
    cache.add_payload(b"a", payloads[2], payloads[0])
    cache.add_payload(b"c", payloads[3], None)
    assert [list(cache.list_payloads(scope)) for scope in (b"a", b"b", b"c")] == [[payloads[2]], [], [payloads[3]]]
    assert cache.byte_count == 2 * MIN_CACHED_BYTES


def test_a_long_string_is_stored_once_for_json_and_messagepack():
    document, store = {"name": "report", "content": random.Random(0).randbytes(200_000).hex()}, BlockStore()
    for encode in ENCODERS:
        assert store.read_payload(store.write_payload(encode(document))) == encode(document)
    assert store.byte_count < 1.15 * len(document["content"])


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("relative_offset", [0, 0.5, 1], ids=["prepend", "insert", "append"])
def test_each_version_of_a_growing_string_costs_about_the_size_of_its_edit(encode, relative_offset):
    generator, store, text = random.Random(2), BlockStore(), ""
    for _ in range(150):
        offset = int(len(text) * relative_offset)
        text = text[:offset] + generator.randbytes(750).hex() + text[offset:]
        value = store.write_payload(encode(text))
    assert store.read_payload(value) == encode(text)
    # Storing every version in full would take 75 times the size of the last one.
    assert store.byte_count < 6 * len(text)


@pytest.mark.parametrize("size", [256, 1800, 1801, 100_000, 5_000_000])
def test_a_string_has_the_same_parts_in_json_and_messagepack_and_a_short_one_is_one_part(size):
    text = random.Random(0).randbytes(size).hex()[:size]
    json_parts, msgpack_parts = (split_payload(encode({"content": text})).parts[1:-1] for encode in ENCODERS)
    assert json_parts == msgpack_parts
    assert b"".join(json_parts) == text.encode()
    assert (len(json_parts) == 1) == (size <= 1800)


def test_digests_depend_on_the_conversation_and_on_the_key():
    data = generate_payload(7)
    digests = encode_payload(data, SCOPE).blocks.keys()
    assert digests and digests == encode_payload(data, SCOPE).blocks.keys()
    assert digests.isdisjoint(encode_payload(data, compute_scope("other")).blocks)
    keyring.load_keys(generate_key())
    assert digests.isdisjoint(encode_payload(data, SCOPE).blocks)


def test_a_missing_block_or_a_truncated_reference_is_an_error():
    store = BlockStore()
    value = store.write_payload(generate_payload(7))
    for key in list(store.blocks):
        block = store.blocks.pop(key)
        with pytest.raises(Damaged):
            store.read_payload(value)
        store.blocks[key] = block
    for size in range(len(REFERENCE_MARKER), len(value)):
        with pytest.raises((Damaged, MissingKey)):
            store.read_payload(value[:size])


def test_a_payload_that_imitates_a_reference_is_not_stored_as_one():
    store = BlockStore()
    imitation = store.write_payload(generate_payload(7))
    if keyring.active_key_prefix:
        assert store.read_payload(store.write_payload(imitation)) == imitation
    else:
        with pytest.raises(InvalidPayload):
            store.write_payload(imitation)


def test_a_changed_byte_in_a_reference_is_an_error():
    store = BlockStore()
    value = store.write_payload(generate_payload(7))
    head_size_offset = 29  # The preceding fields are changed by forks and by range reads, so no checksum covers them.
    for index in range(head_size_offset, len(value)):
        with pytest.raises((Damaged, MissingKey)):
            store.read_payload(value[:index] + bytes([value[index] ^ 1]) + value[index + 1 :])
