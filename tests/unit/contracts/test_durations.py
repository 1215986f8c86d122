import random
from fractions import Fraction

import pytest

from recibo_contracts.durations import NotADuration, parse_duration, parse_rate

UNIT_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600, "d": 86400}


def test_generated_durations_and_rates_have_their_arithmetic_value():
    rng = random.Random(16)
    for _ in range(1000):
        count, unit = rng.randint(1, 10**6), rng.choice(list(UNIT_SECONDS))
        integer_part = rng.choice(["", "0", str(rng.randrange(1000))])
        number = integer_part + rng.choice(["", f".{rng.randrange(1000):03}"])
        period = Fraction(number or 1) * UNIT_SECONDS[unit]
        if number:
            assert parse_duration(number + unit) == pytest.approx(period)
        if period >= Fraction(1, 1000):
            assert parse_rate(f"{count}/{number}{unit}") == pytest.approx(count / period)
        else:
            with pytest.raises(NotADuration, match="at least 1ms"):
                parse_rate(f"{count}/{number}{unit}")


def test_a_period_may_start_with_a_decimal_point():
    assert parse_rate("3/.5s") == 6


@pytest.mark.parametrize("rate", ["10/0s", "10/0", "10/", "0/s", "/s", "1.5/s", "3/-1s", "3/1.s", "3/1 0s", "3/s/s", 5])
def test_an_invalid_rate_is_rejected(rate):
    with pytest.raises(NotADuration):
        parse_rate(rate)


@pytest.mark.parametrize("duration", ["", ".s", "1m30s", "1,5s", "-1s", "1e3", "1M", True, float("nan"), 10**400])
def test_an_invalid_duration_is_rejected(duration):
    with pytest.raises(NotADuration):
        parse_duration(duration)
