"""The progress bar of a command, and the estimate of its remaining time."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from onnx_cases.sources import suite_registry
from onnx_crosscheck.schedule.dispatcher import ProgressCallback

_ESTIMATE_DELAY_SECONDS = 2
_ADVICE_DELAY_SECONDS = 20
_LONG_RUN_SECONDS = 15 * 60
_SHORT_RUN_SECONDS = 5 * 60


class TimeEstimator:
    """Estimates the remaining time from the rate since the first update, to exclude start-up."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first_update: tuple[float, float, int] | None = None
        self.elapsed_seconds = 0.0
        self.case_count = 0
        self.remaining_seconds: float | None = None

    def update(self, fraction: float, case_count: int) -> None:
        now = self._clock()
        self._first_update = self._first_update or (now, fraction, case_count)
        start, first_fraction, first_case_count = self._first_update
        self.elapsed_seconds, self.case_count = now - start, case_count - first_case_count
        if self.elapsed_seconds >= _ESTIMATE_DELAY_SECONDS and fraction > first_fraction:
            self.remaining_seconds = self.elapsed_seconds * max(0, 1 - fraction) / (fraction - first_fraction)


def suggest_shorter_run(estimator: TimeEstimator, paths: Sequence[str]) -> str | None:
    """Suggest how to shorten a run of `paths` that `estimator` predicts to be long."""
    elapsed = estimator.elapsed_seconds
    remaining = estimator.remaining_seconds or 0
    if elapsed < _ADVICE_DELAY_SECONDS or remaining < _LONG_RUN_SECONDS or not estimator.case_count:
        return None
    if generated_suite := next(filter(suite_registry.is_generated, paths), None):
        case_count = math.ceil(estimator.case_count / elapsed * _SHORT_RUN_SECONDS)
        parts = [part for part in generated_suite.split(",") if not part.startswith("cases=")]
        suggestion = f"name {','.join(parts)},cases={float(f'{case_count:.1g}'):.0f}"
    else:
        suggestion = f"add --shard 1/{math.ceil((elapsed + remaining) / _SHORT_RUN_SECONDS)}"
    estimate, target = map(_format_duration, (remaining, _SHORT_RUN_SECONDS))
    return f"About {estimate} left. For a run of about {target}, {suggestion}"


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def show_progress(paths: Sequence[str] = ()) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, and advises once on a long run of `paths`."""
    estimator, may_advise = TimeEstimator(), bool(paths)
    with _open_progress_bar() as update_bar:

        def update_progress(fraction: float, case_count: int) -> None:
            nonlocal may_advise
            estimator.update(fraction, case_count)
            remaining = (
                ""
                if estimator.remaining_seconds is None
                else f"about {_format_duration(estimator.remaining_seconds)} left"
            )
            update_bar(completed=fraction, cases=case_count, remaining=remaining)
            if may_advise and (line := suggest_shorter_run(estimator, paths)):
                may_advise = False
                print(line, file=sys.stderr, flush=True)

        yield update_progress


@contextlib.contextmanager
def _open_progress_bar() -> Iterator[Callable[..., None]]:
    if not sys.stderr.isatty():
        yield lambda **fields: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    counts = TaskProgressColumn(), "{task.fields[cases]:,} cases"
    times = TimeElapsedColumn(), "{task.fields[remaining]}"
    with Bar(BarColumn(), *counts, *times, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1, cases=0, remaining="")
        yield lambda **fields: bar.update(task, **fields)
