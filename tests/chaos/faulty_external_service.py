"""The external service of a chaos run. It injects seeded failures, and logs every request and applied effect."""

import random
import time
from collections import Counter

from tests.support.fake_external_service import (
    FakeExternalService,
    RecordedRequest,
    build_scripted_response,
    respond_with_success,
)


class FaultyExternalService(FakeExternalService):
    def __init__(self, log, seed):
        super().__init__()
        self._log, self._seed = log, seed
        self._fenced_attempts = {}
        self.fixed_tags = set()
        """The tags of the orders whose `fragile` step no longer fails."""
        self._request_counts = Counter()

    def respond_to_request(self, fields):
        if fields["tag"].startswith("probe"):
            return super().respond_to_request(fields)
        request = RecordedRequest(self, next(self._serials), **fields)
        self._request_counts[request.tag] += 1
        rng = random.Random(f"{self._seed}/{request.tag}/{self._request_counts[request.tag]}")
        self._log.write("request", serial=request.serial, **fields)
        time.sleep(rng.choice([0, 0, 0, 0.02, 0.1, 0.5]))
        response = self._execute_step(request, self._choose_step(request, rng.random()))
        time.sleep(rng.choice([0, 0, 0, 0.02, 0.1, 0.5]))
        self._log.write("response", serial=request.serial, do=response["do"])
        return response

    def _choose_step(self, request, random_value):
        if request.action == "lookup":
            return respond_with_success
        if request.tag.endswith("/0/fragile") and request.tag.partition("/")[0] not in self.fixed_tags:
            return build_scripted_response("give_up")
        if request.tag.endswith("/agent/report") and self._request_counts[request.tag] == 1:
            return build_scripted_response("fail")
        if request.action == "work":
            return build_scripted_response("fail") if random_value < 0.02 else respond_with_success
        if is_declined(request.tag):
            return build_scripted_response("not_applied", retry=False)
        failure_steps = [
            build_scripted_response("fail", execute_first=True),
            build_scripted_response("fail"),
            build_scripted_response("not_applied"),
            build_scripted_response("wait", seconds=0.3),
        ]
        return failure_steps[int(random_value * 100)] if random_value < 0.04 else respond_with_success

    def _execute_step(self, request, step):
        with self.lock:
            if request.action != "lookup" and request.attempt <= self._fenced_attempts.get(request.call, 0):
                step = build_scripted_response("not_applied")
            applied_count = len(self.applied[request.tag])
            response = step(request)
            if len(self.applied[request.tag]) > applied_count:
                self._log.write("applied", serial=request.serial, tag=request.tag, value=request.value)
        return response

    def find_or_fence_effect(self, call):
        """Return the result of the in-doubt `call`, or else fence its attempts, as an operator does."""
        with self.lock:
            result = self.results.get(call["idempotency_key"])
            if result is None:
                self._fenced_attempts[call["id"]] = call["attempts"]
            return result


def is_declined(tag):
    return tag.startswith("declined")
