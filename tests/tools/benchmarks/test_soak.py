import pytest

from tools.benchmarks.targets.soak import ResourceUsage, flatness


@pytest.mark.parametrize(
    ("usage", "met"),
    [
        pytest.param(lambda n: (min(100 + 5 * n, 300) + 200 * (n % 9 == 0), 20, 30), [True] * 3, id="spikes"),
        pytest.param(lambda n: (300 + 0.3 * n, 20, 30), [False, True, True], id="memory"),
        pytest.param(lambda n: (300, 20 + n // 10, 30), [True, False, True], id="files"),
        pytest.param(lambda n: (300, 20, 30 + n // 10), [True, True, False], id="threads"),
    ],
)
def test_a_slow_leak_is_told_from_warm_up_and_spikes(usage, met):
    assert [row.met for row in flatness([ResourceUsage(*usage(n), store_mb=n) for n in range(240)])] == met
