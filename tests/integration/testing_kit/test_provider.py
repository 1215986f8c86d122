from datetime import UTC, datetime

import httpx

from recibo.testing import Mesh, Provider
from tests.support.testing_kit.flows import FLOWS, measure

STEPS_FLOWS = {"steps": FLOWS["steps"]}


def test_a_handler_reaches_the_scripted_provider_with_a_wall_clock_deadline():
    def request_completion(text, ctx):
        remaining_seconds = (ctx.deadline - datetime.now(UTC)).total_seconds()
        body = {"model": ctx.model.name, "messages": [{"role": "user", "content": text}]}
        reply = httpx.post(f"{ctx.model.base_url}/chat/completions", json=body, trust_env=False).json()
        return f"{reply['choices'][0]['message']['content']} {0 < remaining_seconds <= 60}"

    steps = {"steps": [["sleep", "1d"], ["measure", "Hi"]]}
    with Provider(lambda request: "Hello.") as provider:
        with Mesh(flows=STEPS_FLOWS, handlers={measure: request_completion}, provider=provider) as mesh:
            run = mesh.start("steps", steps)
            mesh.advance("1d")
            assert run.output["results"][1] == "Hello. True"
        assert provider.seen("Hi")
    with Mesh(flows=STEPS_FLOWS, handlers={measure: request_completion}) as mesh:
        assert "provider=" in mesh.start("steps", {"steps": [["measure", "Hi"]]}).error.message
