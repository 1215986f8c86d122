from recibo.handlers import EngineModel
from recibo.testing import Finding, Inquiry, Reply
from recibo_contracts.model_tokens import add_error_marker

INQUIRY = Inquiry(marker="m", text="Hello.")
FINDING = Finding(marker="m", score=7)
FINDING_JSON = FINDING.model_dump_json()
ENGINES = {
    "main": EngineModel("openai", "gpt-5"),
    "cheap": EngineModel("anthropic", "claude-haiku"),
    "vectors": EngineModel("openai", "text-embedding-3-small"),
}


def build_reply_sequence(*replies):
    remaining = iter(replies)
    return lambda request: next(remaining)


def build_gateway_error_reply(category, status):
    return Reply(add_error_marker(category, "Refused."), status=status)
