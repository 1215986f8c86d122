"""The scripted model of the specialists in `paying_specialist.py` and `agno_specialist.py`."""

import itertools
import json
from collections import Counter

from recibo_testing.fake_provider.server import Reply, ToolCall

_PLANNED_ERROR_COUNT = 3
"""The gateway sends a request this many times before it returns the provider's error."""


class SpecialistModel:
    """Chooses a new amount for each request, so a response that isn't replayed changes the effect's input."""

    def __init__(self, log):
        self._log = log
        self._amounts = itertools.count(1)
        self._answer_request_counts = Counter()

    def build_reply(self, request):
        job = json.loads(next(message["content"] for message in request.messages if message["role"] == "user"))
        tag, ending = f"{job['tag'].removesuffix('/agent')}/pay", job["value"]
        if not request.tool_results:
            self._log.write("tool_call", tag=tag, amount=(amount := next(self._amounts)))
            arguments = {"effect": "pay-approved" if ending == "approval" else "pay", "tag": tag, "amount": amount}
            return Reply(tool_calls=[ToolCall(request.tools[0], arguments)])
        self._answer_request_counts[tag] += 1
        if ending == "model-error" and self._answer_request_counts[tag] <= _PLANNED_ERROR_COUNT:
            return Reply("The model is unavailable as planned.", status=500)
        return request.tool_results[-1]
