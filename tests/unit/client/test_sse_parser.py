import itertools
import random
import time
from collections.abc import Iterable

import pytest

from recibo._internal.sse import SseEvent, SseParser

DATA_FRAGMENTS = ["a", " ", ":", "data: ", "é", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1e", '{"key": 1}']


def parse_chunks(chunks: Iterable[bytes]) -> list[SseEvent]:
    parser = SseParser()
    return [event for chunk in chunks for event in parser.parse_chunk(chunk)]


def generate_stream(rng: random.Random) -> tuple[bytes, list[SseEvent]]:
    lines, events = [], []
    for _ in range(rng.randint(1, 6)):
        event_type = rng.choice([b"", b"token", b"end"])
        data_lines = [
            "".join(rng.choices(DATA_FRAGMENTS, k=rng.randrange(5))).encode() for _ in range(rng.randrange(4))
        ]
        if event_type:
            lines.append(b"event: " + event_type)
        for data_line in data_lines:
            lines += rng.sample([b":", b": data: comment", b"id: 7", b"retry: 10", b"database: x"], rng.randrange(2))
            lines.append((b"data: " if data_line.startswith(b" ") else rng.choice([b"data:", b"data: "])) + data_line)
        lines.append(b"")
        if data_lines:
            events.append(SseEvent(event_type, b"\n".join(data_lines)))
    # CR and LF are not mixed, because a CR line followed by a blank LF line is one CRLF.
    terminators = rng.choice([(b"\n", b"\r\n"), (b"\r", b"\r\n")])
    return b"".join(line + rng.choice(terminators) for line in lines), events


@pytest.mark.parametrize("seed", range(5))
def test_events_do_not_depend_on_chunk_boundaries(seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(100):
        stream, expected_events = generate_stream(rng)
        # Repeated offsets produce empty chunks.
        random_offsets = sorted(rng.choices(range(len(stream) + 1), k=rng.randrange(40)))
        for offsets in ([], random_offsets, range(len(stream))):
            chunks = [stream[start:end] for start, end in itertools.pairwise([0, *offsets, len(stream)])]
            assert parse_chunks(chunks) == expected_events, chunks


def test_crlf_split_across_chunks_is_one_line_terminator() -> None:
    assert parse_chunks([b"data: a\r", b"", b"\n", b"data: b\r", b"\n", b"\n"]) == [SseEvent(b"", b"a\nb")]


@pytest.mark.parametrize("truncated_event", [b"data: b", b"data: b\n", b"data: b\r\n"])
def test_truncated_final_event_is_discarded(truncated_event: bytes) -> None:
    assert parse_chunks([b"data: a\n\n", truncated_event]) == [SseEvent(b"", b"a")]


def test_large_event_in_small_chunks_is_parsed_in_linear_time() -> None:
    started_at = time.process_time()
    [event] = parse_chunks([b"data: ", *[b"x" * 1024] * 16 * 1024, b"\n\n"])
    assert len(event.data) == 16 * 2**20
    assert time.process_time() - started_at < 3  # Rescanning the buffer for each chunk takes over a minute.
