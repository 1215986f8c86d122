"""Seeded generators of payloads, and of edits to them."""

import json
import random

import ormsgpack

ALPHABETS = ("abcdefgh ", 'ab"\\\n', "añ€😀ڪ ", "a")


def generate_text(generator, size):
    return "".join(generator.choices(generator.choice(ALPHABETS), k=size))


def generate_message(generator):
    size = generator.choice((0, 20, 255, 256, 257, 700, 1800, 1801, 5000))
    return {"id": generator.randbytes(16).hex(), "content": generate_text(generator, size), "score": generator.random()}


def encode_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


ENCODERS = (encode_json, ormsgpack.packb)


def generate_payload(seed):
    """Return a document, or bytes that imitate the markers and string headers of the stored formats."""
    generator = random.Random(seed)
    match seed % 4:
        case 0:
            return b"\xc4" + generator.randbytes(generator.choice((0, 300, 768, 769, 4000, 70_000)))
        case 1:
            fragments = (b"\xc1", b"\xc1\0\0\0\0", b"\0", b'"', b"\xda\x01\x00", b"\xdb\0\0\x02\0", b"x" * 300)
            return generator.choice((b"[", b"\x91")) + b"".join(
                generator.choices(fragments, k=generator.randrange(400))
            )
        case 2:
            return generator.choice(ENCODERS)(generate_text(generator, generator.choice((256, 3600, 70_000))))
    return generator.choice(ENCODERS)([generate_message(generator) for _ in range(generator.randrange(80))])
