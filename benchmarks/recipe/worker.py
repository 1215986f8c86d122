import asyncio
import os

import nats
import uvloop
from nats.aio.msg import Msg

from benchmarks import standard
from benchmarks.garbage_collection import tune_garbage_collector


async def review(message: Msg) -> None:
    await message.respond(standard.review(standard.Order.model_validate_json(message.data)).model_dump_json().encode())


async def charge(message: Msg) -> None:
    receipt = standard.charge(standard.Order.model_validate_json(message.data), (message.headers or {})["key"])
    await message.respond(receipt.model_dump_json().encode())


async def main() -> None:
    client = await nats.connect(os.environ["NATS_URL"])
    await client.subscribe("recipe.review", cb=review)
    await client.subscribe("recipe.charge", cb=charge)
    tune_garbage_collector()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
