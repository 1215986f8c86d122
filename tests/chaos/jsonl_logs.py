"""The three JSON Lines logs of a chaos run: of the clients, of the external service (`target`), and of the faults."""

import json
import threading
import time


class JsonLinesLog:
    def __init__(self, path):
        self._file = path.open("w", buffering=1)
        self._lock = threading.Lock()

    def write(self, record_type, **fields):
        with self._lock:
            self._file.write(json.dumps({"record_type": record_type, "at": time.time(), **fields}) + "\n")

    def close(self):
        self._file.close()


def read_logs(output_directory):
    names = ("clients", "target", "faults")
    return [
        [json.loads(line) for line in (output_directory / f"{name}.jsonl").read_text().splitlines()] for name in names
    ]
