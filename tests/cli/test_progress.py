"""The estimate of the remaining time, and the advice on a long run."""

import functools
import itertools

import pytest

import onnx_crosscheck
from onnx_crosscheck.cli import progress


def capture_progress(capsys, monkeypatch, paths, total, seconds_per_case=0.5):
    """Return the stderr of a run's first 200 of `total` cases, after a 60-second start-up."""
    now = [60.0]
    monkeypatch.setattr(progress, "TimeEstimator", functools.partial(progress.TimeEstimator, lambda: now[0]))
    with progress.show_progress(paths) as update:
        for case_count in range(1, 200):
            now[0] += seconds_per_case
            update(case_count / total, case_count)
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "suggestion"),
    [
        ("suite:ops", "name suite:ops,cases=600"),
        ("suite:graphs,cases=36000,seed=3", "name suite:graphs,seed=3,cases=600"),
        ("webnn", "add --shard 1/60"),
    ],
)
def test_long_run_prints_advice_once_without_terminal(capsys, monkeypatch, path, suggestion):
    line = capture_progress(capsys, monkeypatch, [path], 36_000)
    assert line == f"About 5.0 h left. For a run of about 5 min, {suggestion}\n"


def test_a_short_run_prints_nothing(capsys, monkeypatch):
    assert capture_progress(capsys, monkeypatch, ["suite:ops"], 1_000) == ""


def test_estimate_excludes_time_before_first_update():
    estimator = progress.TimeEstimator(itertools.count(100, 5).__next__)
    estimator.update(0.5, 10)
    assert estimator.remaining_seconds is None
    estimator.update(0.625, 20)
    assert estimator.remaining_seconds == 15


def test_terminal_shows_remaining_time(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "about 7 min left" in capture_progress(capsys, monkeypatch, ["suite:ops"], 1_000)


def test_progress_fraction_increases_within_one_file(scripted, suite):
    fractions = []
    path = suite(*(f"case {i}" for i in range(4)))
    onnx_crosscheck.run(path, [scripted], jobs=1, progress=lambda fraction, _: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert any(0 < fraction < 1 for fraction in fractions)
