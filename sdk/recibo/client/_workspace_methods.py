"""The methods of `AsyncClient` that read the workspace's state, and pause its schedules."""

from recibo.client._request_builders import (
    build_api_path,
)
from recibo.client._transport import ApiRequest, ApiTransport
lazy from recibo_contracts.http import (
    CapabilityStatus,
    Flow,
    Page,
    ScheduleStatus,
    SetAside,
    SinkStatus,
)
lazy from recibo_contracts.http.summaries import Caller, History


class WorkspaceMethods:
    _api: ApiTransport

    async def get_caller(self) -> Caller:
        """Get the principal that this client acts as.

        Returns:
            The principal's name, tenant and roles.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Caller, ApiRequest("GET", build_api_path("me")))

    async def schedules(self) -> Page[ScheduleStatus]:
        """List the schedules.

        Returns:
            The status of each schedule.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Page[ScheduleStatus], ApiRequest("GET", build_api_path("schedules")))

    async def pause_schedule(self, name: str) -> ScheduleStatus:
        """Pause a schedule.

        Args:
            name: The schedule's name.

        Returns:
            The schedule's updated status.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            ScheduleStatus, ApiRequest("POST", build_api_path("schedules", name, "pause"))
        )

    async def resume_schedule(self, name: str) -> ScheduleStatus:
        """Resume a paused schedule.

        Args:
            name: The schedule's name.

        Returns:
            The schedule's updated status.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            ScheduleStatus, ApiRequest("POST", build_api_path("schedules", name, "resume"))
        )

    async def sinks(self) -> Page[SinkStatus]:
        """List the event sinks.

        Returns:
            The delivery status of each sink.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Page[SinkStatus], ApiRequest("GET", build_api_path("sinks")))

    async def flows(self) -> Page[Flow]:
        """List the flows.

        Returns:
            A page of flows.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Page[Flow], ApiRequest("GET", build_api_path("flows")))

    async def capabilities(self) -> Page[CapabilityStatus]:
        """List the capabilities.

        Returns:
            The status of each capability.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Page[CapabilityStatus], ApiRequest("GET", build_api_path("capabilities")))

    async def get_capability_history(self, name: str, *, minutes: int = 60) -> History:
        """Get a capability's statistics.

        Args:
            name: The capability's name.
            minutes: The length of the time range that ends now, at most a week.

        Returns:
            Up to 60 periods, oldest first. `min_workers` is 0 in a period with an outage.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        request = ApiRequest("GET", build_api_path("capabilities", name, "history"), {"minutes": minutes})
        return await self._api.fetch_model(History, request)

    async def set_aside(self, *, limit: int | None = None, cursor: str | None = None) -> Page[SetAside]:
        """List the dead letters: messages that could not be decoded or were rejected.

        Args:
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of dead letters, newest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[SetAside], ApiRequest("GET", build_api_path("set-aside"), query))
