"""Receipts as JSON documents: those in a dump, and the same ones as a newer release might store them."""

import copy
import json
import re
from pathlib import Path

NEWER_FIELD = "newer_field"


def read_dumped_receipts(file_name):
    dump = Path(__file__).with_name(file_name).read_text()
    columns, rows = re.search(r"^COPY recibo\.calls \((.*?)\) FROM stdin;\n(.*?)^\\\.$", dump, re.M | re.S).groups()
    index = columns.split(", ").index("receipt")
    return [json.loads(row.split("\t")[index].replace("\\\\", "\\")) for row in rows.splitlines()]


def find_objects(value, path=()):
    """Yield the path and the value of each object in a receipt. Labels are user data, not fields."""
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if key not in ("labels", NEWER_FIELD):
                yield from find_objects(item, (*path, key))


def add_newer_fields(document):
    """Return a copy of `document` in which each object has an additional field, with a distinct value."""
    document = copy.deepcopy(document)
    for path, target in find_objects(document):
        target[NEWER_FIELD] = {"path": list(path), "values": [None, 1.5, 10**30, "é"]}
    return document
