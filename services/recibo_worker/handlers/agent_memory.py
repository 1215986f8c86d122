"""The built-in memory provider, which stores an agent's earlier tasks and answers in the ledger."""

from recibo.agents import AgentTurn, Message
from recibo_contracts.messages import MAX_MEMORY_CHARS, Remembered
from recibo_contracts.serialization.codec import truncate_text


class LedgerMemory:
    def __init__(self, max_turns: int) -> None:
        self._max_turns = max_turns

    async def context(self, turn: AgentTurn) -> list[Message]:
        return [
            {"role": role, "content": content}
            for entry in await turn.ctx.ask_memory(self._max_turns, None)
            for role, content in (("user", entry.prompt), ("assistant", entry.answer))
        ]

    async def save(self, turn: AgentTurn, answer: str) -> None:
        prompt, answer = (truncate_text(text, MAX_MEMORY_CHARS) for text in (turn.prompt, answer))
        await turn.ctx.ask_memory(0, Remembered(prompt=prompt, answer=answer))
