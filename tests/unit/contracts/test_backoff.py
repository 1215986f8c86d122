from recibo_contracts.backoff import compute_backoff_delay


def test_delay_grows_by_the_multiplier_up_to_the_maximum() -> None:
    delays = [compute_backoff_delay(index, initial_seconds=1, max_seconds=5) for index in (-1, 0, 1, 2, 3, 10**9)]
    assert delays == [1, 1, 2, 4, 5, 5]
    assert compute_backoff_delay(2, initial_seconds=4, max_seconds=60, multiplier=1.5) == 9


def test_jitter_reduces_the_capped_delay_by_at_most_its_fraction() -> None:
    delays = {compute_backoff_delay(20, initial_seconds=1, max_seconds=8, jitter=0.25) for _ in range(200)}
    assert len(delays) > 1
    assert all(6 <= delay <= 8 for delay in delays)
