"""Schedules and periodic events. The host evaluates them, in exact integers and float64."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")


class LinearSchedule(NamedTuple):
    """Holds `begin_value` until `begin_frame`, then moves to `end_value` at `end_frame`."""

    begin_value: float
    end_value: float
    begin_frame: int = 0
    end_frame: int = 0

    def __call__(self, frame: int) -> float:
        if frame <= self.begin_frame:
            return self.begin_value
        if frame >= self.end_frame:
            return self.end_value
        fraction = (frame - self.begin_frame) / (self.end_frame - self.begin_frame)
        return (1 - fraction) * self.begin_value + fraction * self.end_value


class ExponentialSchedule(NamedTuple):
    """Decays from `begin_value` towards `end_value`, and is 0 from `zero_frame` on."""

    begin_value: float
    end_value: float
    time_constant_frames: float
    zero_frame: int

    def __call__(self, frame: int) -> float:
        if frame >= self.zero_frame:
            return 0.0
        remaining_fraction = math.exp(-frame / self.time_constant_frames)
        return self.end_value + (self.begin_value - self.end_value) * remaining_fraction


Schedule = LinearSchedule | ExponentialSchedule


class StepCounters(NamedTuple):
    frames: int = 0  # Action repeats times real transitions, summed over environments.
    steps: int = 0  # Steps of all the environments together.


class Period(NamedTuple):
    length: int
    unit: Literal["frames", "steps"] = "frames"


def get_due_events[T](
    periods: Mapping[T, Period], before: StepCounters, after: StepCounters
) -> list[T]:
    """Each event once per multiple of its period in (before, after], in order of time.

    Simultaneous events keep the order of `periods`.
    """
    due = []
    for event, (length, unit) in periods.items():
        start, stop = getattr(before, unit), getattr(after, unit)
        for time in range(start - start % length + length, stop + 1, length):
            due.append((time if unit == "frames" else after.frames, event))
    due.sort(key=lambda timed: timed[0])
    return [event for _, event in due]
