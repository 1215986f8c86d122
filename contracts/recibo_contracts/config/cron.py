"""Validates and evaluates cron expressions. Daylight saving transitions are handled as in Debian's cron."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from recibo_contracts.ids import suggest_name

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def _iterate_fire_times(cron: str, start: datetime) -> CronSim:
    return CronSim(_MACROS.get(cron.strip().lower(), cron), start)


def validate_cron(cron: str) -> str:
    try:
        next(_iterate_fire_times(cron, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        advice = f"Write minute, hour, day, month and weekday, as in '30 2 * * mon-fri', or one of {', '.join(_MACROS)}"
        raise ValueError(f"{cron!r} is not a cron expression ({error or 'it never fires'}). {advice}") from None
    return cron


def validate_timezone(timezone: str) -> str:
    if timezone != "UTC" and timezone not in (timezones := available_timezones()):
        advice = suggest_name(timezone, timezones)
        raise ValueError(f"there is no time zone {timezone!r}. {advice if len(advice) < 100 else 'Try Europe/Lisbon.'}")
    return timezone


def get_next_fire_time(cron: str, timezone: str, after: float) -> float | None:
    """Return the first fire time later than `after`, or `None` if there is none. Times are in Unix seconds."""
    # In an hour that repeats when daylight saving time ends, CronSim may first yield a time that is before `after`.
    fire_times = (
        fire_time.timestamp()
        for fire_time in _iterate_fire_times(cron, datetime.fromtimestamp(after, ZoneInfo(timezone)))
    )
    return next((fire_time for fire_time in fire_times if fire_time > after), None)
