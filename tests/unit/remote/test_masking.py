import random
import string
from urllib.parse import quote

from recibo_contracts.config.remotes import RemoteFields
from recibo_worker.handlers.remote.endpoint import RemoteEndpoint


def test_secret_is_masked_at_any_truncation_offset(monkeypatch):
    rng = random.Random(9)
    for _ in range(200):
        token, path_segment, query_value = ("Zq" + "".join(rng.choices(string.printable[:94], k=12)) for _ in range(3))
        monkeypatch.setenv("REMOTE_TOKEN", token)
        url = f"http://127.0.0.1/{quote(path_segment, safe='')}?v={quote(query_value, safe='')}"
        endpoint = RemoteEndpoint("It", url, None, RemoteFields(url=url, token_env="REMOTE_TOKEN"))
        for secret in (token, path_segment, query_value, url, quote(token, safe="")):
            assert "Zq" not in endpoint.sanitize_text("." * rng.randrange(270, 300) + secret)
