"""The timing core, with a fake clock, and the shrinking of shapes."""

from functools import partial

import pytest

from fa_course import ops
from fa_course.bench import timing
from fa_course.bench.suites.measure import bytes_needed
from fa_course.bench.suites.selection import standard_heats
from fa_course.bench.timing import sizing
from fa_course.hardware import PROFILES
from fa_course.ops import Case

ATTENTION = ops.operation("attention")


class Clock:
    """Stopwatches that log their use. `drift` slows the whole GPU a little at each reading."""

    def __init__(self, drift=0.0):
        self.log, self.drift = [], drift

    def stopwatch(self, name, ms, cold_ms=0.0):
        def read(calls):
            cold = cold_ms * all(seen != name for seen, _ in self.log)
            self.log.append((name, calls))
            return cold + calls * ms * (1 + self.drift * len(self.log))

        return read


def test_a_round_takes_about_10_ms_and_a_cold_first_call_stays_out():
    clock = Clock()
    rivals = [clock.stopwatch("quick", 0.5), clock.stopwatch("slow", 40, cold_ms=100), clock.stopwatch("tiny", 0.001)]
    assert timing.time_rounds(rivals) == [(0.5,) * 5, (40,) * 5, (0.001,) * 5]
    assert dict(clock.log) == {"quick": 20, "slow": 1, "tiny": timing.MAX_CALLS}


def test_rivals_take_turns_so_that_drift_does_not_favour_one():
    clock = Clock(drift=0.01)
    a, b = timing.time_rounds([clock.stopwatch("a", 1), clock.stopwatch("b", 1)])
    assert "".join(name for name, _ in clock.log[-10:]) == "abbaabbaab"
    assert sorted(a)[2] == pytest.approx(sorted(b)[2], rel=0.01) and a[-1] > 1.05 * a[0]


def test_a_very_slow_call_is_not_repeated():
    clock = Clock()
    assert timing.time_rounds([clock.stopwatch("a", 0), clock.stopwatch("b", 20)], [900, 20]) == [(900,), (20,) * 5]
    assert clock.log == [("b", 1)] * 5


@pytest.mark.parametrize(("nbytes", "copies"), [(10**9, 1), (100, 1), (99, 2), (10, 10), (0, 100)])
def test_rotation_covers_twice_the_cache(nbytes, copies):
    assert timing.copies_to_rotate(nbytes, 50) == copies


@pytest.mark.parametrize(
    ("shape", "smaller"),
    [
        ((16, 8, 1024, 64), (8, 8, 1024, 64)),
        ((1, 8, 1024, 64), (1, 4, 1024, 64)),
        ((1, 1, 1024, 64), (1, 1, 512, 64)),
        ((1, 8, 2, 100, 900, 64), (1, 4, 1, 100, 900, 64)),  # as many heads share their keys
        ((1, 4, 1, 100, 900, 64), (1, 4, 1, 100, 450, 64)),
    ],
)
def test_the_batch_and_the_heads_shrink_first(shape, smaller):
    assert sizing.halved(ATTENTION, Case(shape, {"causal": True})) == Case(smaller, {"causal": True})


def test_no_room_at_all_is_an_error():
    with pytest.raises(MemoryError, match="close other programs"):
        sizing.fit_memory(ATTENTION, Case((1, 1, 4, 4)), lambda case: 100, 10)


@pytest.mark.parametrize("ladder", ops.operations())
def test_every_benchmark_can_shrink_to_a_6_gb_card(ladder):
    operation, room = ops.operation(ladder), 0.5 * 5.5e9
    for heat in standard_heats(operation):
        needed = partial(bytes_needed, operation, heat.entries, PROFILES["sm_75"])
        case = sizing.fit_memory(operation, heat.case, needed, room)
        assert max(operation.bytes_moved(case, entry.precision) for entry in heat.entries) <= room
        assert case == heat.case or needed(case) > room / 5


@pytest.mark.parametrize(("flops_per_ms", "batch"), [(1e9, 16), (1e7, 2)])
def test_only_launches_known_to_be_short_are_run(flops_per_ms, batch):
    times = []

    def longest_launch_ms(case):  # a small problem does not fill the GPU, so it never takes under 3 ms
        times.append(max(3, ATTENTION.flops(case) / flops_per_ms))
        return times[-1]

    assert sizing.fit_watchdog(ATTENTION, Case((16, 8, 1024, 64)), longest_launch_ms).shape == (batch, 8, 1024, 64)
    assert max(times) <= sizing.LAUNCH_LIMIT_MS and len(times) <= 3
