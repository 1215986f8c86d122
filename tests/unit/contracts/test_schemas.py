import json

import jsonschema_rs
import yaml

from recibo_cli.schemas import build_schema_documents
from tests.support.paths import REPOSITORY_ROOT

COMMITTED_SCHEMAS = {
    file.name: json.loads(file.read_text("utf-8")) for file in (REPOSITORY_ROOT / "contracts/schemas").iterdir()
}


def test_the_generated_schemas_are_current():
    assert json.loads(json.dumps(build_schema_documents())) == COMMITTED_SCHEMAS, "Run `make schemas`."


def iter_references(node):
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from [value] if key == "$ref" else iter_references(value)


def test_every_reference_in_the_schemas_resolves():
    for document in COMMITTED_SCHEMAS.values():
        for reference in iter_references(document):
            node = document
            for segment in reference.removeprefix("#/").split("/"):
                assert segment in node, reference
                node = node[segment]


def test_the_workspace_schema_accepts_the_example_and_rejects_an_unknown_field():
    validator = jsonschema_rs.validator_for(COMMITTED_SCHEMAS["recibo.yaml.schema.json"])
    example = yaml.safe_load((REPOSITORY_ROOT / "examples/merchant_review/recibo.yaml").read_text())
    assert validator.is_valid(example)
    assert not validator.is_valid(example | {"flow": {}})
