import json

from recibo_contracts.limits import MAX_NESTING_DEPTH


def test_a_body_at_the_nesting_limit_passes_and_brackets_in_text_do_not_count(mesh):
    value = json.loads("[" * (MAX_NESTING_DEPTH - 1) + json.dumps('\\"[{' * 100_000) + "]" * (MAX_NESTING_DEPTH - 1))
    assert mesh.wait_for_output(mesh.start_flow("echo", value=value))["value"] == value
