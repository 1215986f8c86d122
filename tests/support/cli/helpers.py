from pathlib import Path

from recibo import Client
from tests.support.waiting import wait_until

WORKSPACE = Path(__file__).with_name("workspace")


def start_steps_execution(client: Client, do: str, text: str = "hello", *, questions: int = 0) -> str:
    execution_id = client.start("steps", {"do": do, "text": text}).execution_id
    wait_until(lambda: len(client.questions(execution_id=execution_id).items) >= questions)
    return execution_id
