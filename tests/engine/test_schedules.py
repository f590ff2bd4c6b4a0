import math

import pytest

from ensemblekit import Cosine, Exponential, OneCycle, Progress, Ramp, Steps


def rates(schedule, epochs=4, per_epoch=5):
    return [schedule.rate(1.0, Progress(step, per_epoch, epochs)) for step in range(epochs * per_epoch)]


def test_cosine_starts_again_each_cycle():
    assert rates(Cosine(cycles=2)) == pytest.approx([(1 + math.cos(math.pi * step / 10)) / 2 for step in range(10)] * 2)


def test_one_cycle_peaks_after_its_warm_up():
    values = rates(OneCycle())
    assert (values[0], values[6]) == pytest.approx((0.04, 1.0))
    assert values[:7] == sorted(values[:7])
    assert values[6:] == sorted(values[6:], reverse=True)


def test_schedules_by_epoch():
    schedule = Exponential(decay=0.5, floor=0.1, until=2, final=0.2)
    assert rates(schedule, per_epoch=1) == pytest.approx([1.1, 0.1 + math.exp(-0.5), 0.1 + math.exp(-1), 0.2])
    assert rates(Steps(every=2), per_epoch=1) == pytest.approx([1, 1, 0.1, 0.1])


def test_a_ramp_holds_its_end():
    assert [Ramp(start=4, end=0, until=0.5).value(Progress(step, 4, 1)) for step in range(4)] == [4, 2, 0, 0]
