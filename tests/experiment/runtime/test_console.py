"""The progress display, with a mock clock."""

import io
import sys
from types import SimpleNamespace

import jax
import pytest

from dqn_zoo_lite.experiment.runtime import console
from dqn_zoo_lite.experiment.training.state import TrainerCounters


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def advance_display(display, clock, seconds, frames, warmed_up=True):
    clock.seconds += seconds
    display.update(
        TrainerCounters([], [], frames, warmed_up=warmed_up),
        False,
        lambda: {"train_loss": 0.25, "train_exploration_epsilon": 0.5},
    )


def test_time_estimate_excludes_compilation_and_warm_up(clock):
    file = io.StringIO()
    display = console.ProgressDisplay(10_000, 0, file)
    advance_display(display, clock, 1, 3000, warmed_up=False)
    advance_display(display, clock, 1, 3001)
    jax.jit(lambda value: value + 1)(0)
    advance_display(display, clock, 500, 3900)
    advance_display(display, clock, 10, 4000)
    display.close()
    assert (
        file.getvalue().splitlines()[-1]
        == "4,000/10,000 frames, 10 frames/s, loss 0.25, epsilon 0.5, 0:10:00 left"
    )


def test_terminal_shows_bar_and_literal_messages(clock, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")
    display = console.ProgressDisplay(1000, 0, None)
    advance_display(display, clock, 1, 250)
    message = "runs/[bold]:smile:/" + "x " * 100 + "end"
    console.log_message(message)
    display.close()
    output = terminal.getvalue()
    assert "25%" in output and "250/1,000 frames" in output and message in output
    assert sys.stdout is terminal
