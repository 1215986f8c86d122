import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from recibo_contracts.config.cron import get_next_fire_time, validate_cron


@pytest.mark.parametrize("timezone", ["Europe/Lisbon", "America/New_York", "Australia/Lord_Howe"])
def test_a_daily_schedule_fires_once_a_day_across_daylight_saving_transitions(timezone):
    rng = random.Random(timezone)
    for cron in ("30 1 * * *", "15 2 * * *"):
        fire_time, days = datetime(2027, 1, 1, tzinfo=ZoneInfo(timezone)).timestamp(), []
        for _ in range(365):
            days.append(
                datetime.fromtimestamp(
                    fire_time := get_next_fire_time(cron, timezone, fire_time), ZoneInfo(timezone)
                ).date()
            )
            fire_time += rng.choice([0, 1, 1800, 3000])
        assert len(set(days)) == 365 and days[-1].isoformat() == "2027-12-31"


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("@yearly", "2028-01-01 00:00"),
        ("@annually", "2028-01-01 00:00"),
        ("@monthly", "2027-04-01 00:00"),
        ("@weekly", "2027-03-07 00:00"),
        ("@Daily ", "2027-03-04 00:00"),
        ("@midnight", "2027-03-04 00:00"),
        ("@hourly", "2027-03-03 11:00"),
    ],
)
def test_a_macro_fires_at_the_start_of_its_period_in_the_time_zone(macro, expected):
    timezone = ZoneInfo("Asia/Kolkata")
    after = datetime(2027, 3, 3, 10, 15, tzinfo=timezone).timestamp()
    fire_time = get_next_fire_time(validate_cron(macro), timezone.key, after)
    assert f"{datetime.fromtimestamp(fire_time, timezone):%Y-%m-%d %H:%M}" == expected


def test_a_macro_with_no_period_is_rejected_with_the_valid_macros():
    with pytest.raises(ValueError, match=r"'@reboot' is not a cron expression.*@daily"):
        validate_cron("@reboot")
