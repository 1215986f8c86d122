"""An HTTP API client that retries each request on random replicas until one responds."""

import asyncio
import random

import aiohttp


class RetryingApiClient:
    def __init__(self, urls, log):
        self._urls, self._log = urls, log
        self._session = None

    async def __aenter__(self):
        timeout = aiohttp.ClientTimeout(total=4)
        self._session = aiohttp.ClientSession(timeout=timeout, connector=aiohttp.TCPConnector(limit=0))

    async def __aexit__(self, *error):
        await self._session.close()

    async def get(self, path, wait=None):
        return await self._send_with_retry("GET", path, None, {"Prefer": f"wait={wait}"} if wait else {}, "root", ())

    async def post(self, path, body=None, idempotency_key=None, principal="root", ignored_statuses=(409,)):
        """Return the response body, or None if the status is in `ignored_statuses` because the request is obsolete."""
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return await self._send_with_retry("POST", path, body, headers, principal, ignored_statuses)

    async def list_executions(self, query):
        items, cursor = [], ""
        while True:
            page = await self.get(f"/executions?limit=200&{query}{cursor}")
            items += page["items"]
            if not page["next"]:
                return items
            cursor = f"&cursor={page['next']}"

    async def _send_with_retry(self, method, path, body, headers, principal, ignored_statuses):
        headers = {"Authorization": f"Bearer token-{principal}", **headers}
        while True:
            try:
                url = f"{random.choice(self._urls)}/v1{path}"
                async with self._session.request(method, url, json=body, headers=headers) as response:
                    response_body = await response.json(content_type=None)
                if response.ok or response.status in ignored_statuses:
                    return response_body if response.ok else None
                if response.status not in (429, 503):
                    self._log.write("api_rejection", path=path, status=response.status, response_body=response_body)
            except aiohttp.ClientError, TimeoutError:
                pass
            await asyncio.sleep(random.uniform(0.1, 0.6))
