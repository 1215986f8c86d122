def assert_problem_response(response, status):
    """Assert that `response` is RFC 9457 problem details with this status, and return its `detail`."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text[:500]
    )
    body = response.json()
    assert body.keys() - {"code", "summary", "execution_id", "schema", "fields"} == {
        "type",
        "title",
        "status",
        "detail",
    }
    assert body["status"] == status
    return body["detail"]


def build_auth_headers(principal):
    return {"Authorization": f"Bearer token-{principal}"}


def iterate_pages(api, path, **query):
    while True:
        page = api.get(path, params=query).raise_for_status().json()
        yield page["items"]
        if page["next"] is None:
            return
        query["cursor"] = page["next"]


def parse_sse_frames(lines):
    fields = {}
    for line in lines:
        if name := line.partition(":")[0]:
            fields[name] = line.partition(": ")[2]
        elif fields:
            yield fields
            fields = {}
