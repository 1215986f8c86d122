"""Remotes in `recibo.yaml`, and `recibo schema`."""

import json
import shutil

import jsonschema_rs
import yaml

from tests.support.dev_server.helpers import run_recibo
from tests.support.remote.helpers import FLOWS, WORKSPACE, build_remote_entry

URL = "http://127.0.0.1:1"


def test_schemas_describe_the_input_and_output_of_a_service(tmp_path):
    shutil.copy(WORKSPACE / "remote_contracts.py", tmp_path)
    workspace = {"name": "shop", "flows": FLOWS, "effects": build_remote_entry("pay", {"url_env": "UNSET_URL"})}
    (tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace | {"specialists": {"scout": {"a2a": URL}}}))
    schemas = json.loads(run_recibo("schema", cwd=tmp_path).stdout)
    pay = schemas["effects"]["pay"]
    for schema, valid_value, invalid_value in (
        (pay["input"], {"tag": "a", "script": [], "number": 0}, {"tag": 1}),
        (pay["output"], {"tag": "a", "serial": 1}, {"tag": "a"}),
        (schemas["flows"]["call"]["input"], {"job": {"tag": "a"}}, {"job": {}}),
        (schemas["specialists"]["scout"]["answers"]["vote"], {"choice": "tea"}, {}),
    ):
        assert jsonschema_rs.is_valid(schema, valid_value)
        assert not jsonschema_rs.is_valid(schema, invalid_value)
    single_schema = json.loads(run_recibo("schema", "pay", "--json", cwd=tmp_path).stdout)
    assert single_schema == {"flows": {}, "specialists": {}, "effects": {"pay": pay}}
    assert "Did you mean 'pay'?" in run_recibo("schema", "pey", cwd=tmp_path).stderr
