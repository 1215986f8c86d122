"""The dumps that `write_dump.py` wrote, with what the API reported about each at that time."""

import json
from functools import cached_property

from tests.compatibility.v1_full import DIRECTORY


class FullDump:
    def __init__(self, name):
        self.path = DIRECTORY / f"{name}.sql"

    @cached_property
    def snapshot(self):
        return json.loads(self.path.with_suffix(".json").read_text())

    @cached_property
    def executions(self):
        return {tag: stored["execution"] for tag, stored in self.snapshot["executions"].items()}

    @cached_property
    def execution_ids(self):
        return {tag: execution["execution_id"] for tag, execution in self.executions.items()}


V1_DUMP = FullDump("v1_full")
V2_DUMP = FullDump("v2_full")
