"""Opens the API's access to the Store at its first use, because LangGraph is slow to import."""

from recibo_platform.config.project_storage import read_project_storage
from recibo_platform.config.settings import Settings
from recibo_platform.engine.calls.call_service import CallService
lazy from recibo_api.operations.store_service import StoreService


class LazyStore:
    def __init__(self, settings: Settings, call_service: CallService) -> None:
        self.ttl_settings = read_project_storage(settings.workspace).store.ttl
        self._settings = settings
        self._call_service = call_service
        self._service: StoreService | None = None

    def get_service(self) -> StoreService:
        self._service = self._service or StoreService(self._settings, self._call_service)
        return self._service

    async def close(self) -> None:
        if self._service:
            await self._service.close()
