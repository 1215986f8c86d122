import os

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter


async def connect_client() -> Client:
    return await Client.connect(os.environ["TEMPORAL_ADDRESS"], data_converter=pydantic_data_converter)
