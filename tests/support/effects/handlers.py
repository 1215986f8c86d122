"""Handlers for the effect tests. A worker runs the synchronous ones in threads."""

import ctypes
import http.client
import json
import os
import sys
from decimal import Decimal, localcontext
from urllib.parse import urlsplit

from kit import Done, Job

from recibo import Capability, Effect, effect, specialist

EDGE_CASE_VALUES = {"nan": float("nan"), "surrogate": "a\ud800", "33 MiB": 33 * 2**20}


def call_external_service(name, action, job, ctx):
    request_body = {"name": name, "action": action, "tag": job.tag, "value": job.value, "pid": os.getpid()}
    connection = http.client.HTTPConnection(urlsplit(os.environ["TARGET_URL"]).netloc)
    try:
        connection.request("POST", "/", json.dumps(request_body | {"key": ctx.idempotency_key}))
        return json.load(connection.getresponse())
    finally:
        connection.close()


@specialist(Capability("work-plain", Job, Done))
def work_plain(job, ctx):
    ctx.progress(f"starting {job.tag}")
    response = call_external_service("work-plain", "work", job, ctx)
    if edge_case_value := EDGE_CASE_VALUES.get(response["do"]):
        return Done(
            tag=job.tag, serial=0, value="x" * edge_case_value if isinstance(edge_case_value, int) else edge_case_value
        )
    return response["result"]


@specialist(Capability("work-verbose", Job, Done))
async def work_verbose(job, ctx):
    for number in range(1, job.value + 1):
        ctx.progress(str(number))
    return Done(tag=job.tag, serial=0)


@specialist(Capability("work-double", Decimal, Decimal))
def work_double(amount, ctx):
    with localcontext(prec=100):
        return amount * 2


@effect(Effect("pay-plain", Job, Done))
def pay_plain(job, ctx):
    response = call_external_service("pay-plain", "apply", job, ctx)
    if response["do"] == "hold_gil":  # Hold the GIL, as a long computation in C does.
        original_interval = sys.getswitchinterval()
        sys.setswitchinterval(60)
        ctypes.PyDLL(None).sleep(response["seconds"])
        sys.setswitchinterval(original_interval)
    return response["result"]
