"""The clients of the HTTP API."""

from recibo.client._async_client import AsyncClient
from recibo.client._search import CallFilters
from recibo.client._sync_client import Client
from recibo_contracts.http import Selection

__all__ = ["AsyncClient", "CallFilters", "Client", "Selection"]
