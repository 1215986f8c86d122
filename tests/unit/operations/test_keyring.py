import base64
import random

import pytest

from recibo_contracts.errors import InvalidPayload, SetupError
from recibo_contracts.limits import CHUNK_BYTES
from recibo_platform.encryption.keyring import (
    CIPHERTEXT_MARKER,
    ENCRYPTED_SEGMENT_BYTES,
    Damaged,
    Keyring,
    MissingKey,
    compute_plaintext_size,
    get_key_id,
)

BOUNDARY_SIZES = (1, 2, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES, 2 * CHUNK_BYTES + 1)


def create_keyring(*keys):
    keyring = Keyring()
    keyring.load_keys(",".join(keys))
    return keyring


@pytest.fixture(params=range(28))
def random_case(request):
    """Return a seeded random number generator, two keys and a plaintext."""
    rng = random.Random(request.param)
    size = BOUNDARY_SIZES[request.param] if request.param < len(BOUNDARY_SIZES) else int(2 ** rng.uniform(0, 21))
    return rng, *(base64.b64encode(rng.randbytes(32)).decode() for _ in "ab"), rng.randbytes(size)


def test_any_keyring_with_the_key_decrypts_a_value_whole_and_by_segment(random_case):
    _, key, other_key, plaintext = random_case
    ciphertext = create_keyring(key, other_key).encrypt(plaintext)
    assert ciphertext != create_keyring(key, other_key).encrypt(plaintext)
    assert compute_plaintext_size(len(ciphertext)) == len(plaintext)
    assert len(plaintext) < 16 or not (plaintext[:16] in ciphertext or plaintext[-16:] in ciphertext)
    for reader in (create_keyring(key), create_keyring(other_key, key), create_keyring("none", f" {key}\n")):
        assert reader.decrypt(ciphertext) == plaintext
    for index, start in enumerate(range(0, len(plaintext), CHUNK_BYTES)):
        assert (
            create_keyring(key).decrypt(ciphertext[index * ENCRYPTED_SEGMENT_BYTES :][:ENCRYPTED_SEGMENT_BYTES])
            == plaintext[start : start + CHUNK_BYTES]
        )
    for keyring_without_key in (create_keyring(other_key), create_keyring()):
        with pytest.raises(MissingKey, match=get_key_id(ciphertext)):
            keyring_without_key.decrypt(ciphertext)


def test_a_corrupted_truncated_or_extended_ciphertext_is_rejected(random_case):
    rng, key, _, plaintext = random_case
    keyring = create_keyring(key)
    ciphertext = keyring.encrypt(plaintext)
    last_segment_offset = (len(ciphertext) - 1) // ENCRYPTED_SEGMENT_BYTES * ENCRYPTED_SEGMENT_BYTES
    offsets = [
        *range(max(last_segment_offset, len(CIPHERTEXT_MARKER)), last_segment_offset + 20),
        len(ciphertext) - 1,
        rng.randrange(len(CIPHERTEXT_MARKER), len(ciphertext)),
    ]
    for offset in offsets:
        corrupted = bytearray(ciphertext)
        corrupted[offset] ^= 1 << rng.randrange(8)
        with pytest.raises((Damaged, MissingKey)):
            keyring.decrypt(bytes(corrupted))
    for resized in (ciphertext[: rng.randrange(last_segment_offset + 1, len(ciphertext))], ciphertext + b"\0"):
        with pytest.raises((Damaged, MissingKey)):
            keyring.decrypt(resized)


def test_none_as_the_first_key_stores_plaintext_and_rejects_the_ciphertext_marker():
    keyring = create_keyring("none", base64.b64encode(bytes(32)).decode())
    assert keyring.encrypt(b"[1]") == keyring.decrypt(b"[1]") == b"[1]"
    with pytest.raises(InvalidPayload):
        keyring.encrypt(CIPHERTEXT_MARKER + b"[1]")


@pytest.mark.parametrize("malformed_key", ["hunter2", "é" * 44, base64.b64encode(bytes(16)).decode(), bytes(32).hex()])
def test_a_malformed_key_error_gives_its_position_and_omits_its_value(malformed_key):
    with pytest.raises(SetupError, match="Key 2 of RECIBO_ENCRYPTION_KEYS") as exc_info:
        create_keyring("none", malformed_key)
    assert malformed_key not in str(exc_info.value)
