"""Execution of candidate models on the runtime under test, the oracle and comparison runtimes."""

import contextlib
import time
from collections.abc import Sequence

from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.evaluate import evaluate_model
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_cases.oracle.reduced_precision import allow_reduced_precision
from onnx_cases.oracle.values import select_arrays
from onnx_crosscheck.check.replay import HistoryReplay
from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.verdict import convert_inputs
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.process.runtime_process import RuntimeProcessPool
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.arrays import to_array
from onnx_crosscheck.runtimes.spec import RuntimeSpec

Arrays = dict[str, Array]


class CandidateExecutor:
    """Runs candidate models on `runtime`, or on a comparison runtime, in `process_pool`."""

    def __init__(self, process_pool: RuntimeProcessPool, runtime: RuntimeSpec, timeout: float) -> None:
        self.process_pool, self.runtime = process_pool, runtime
        self.timeout = timeout
        """The timeout in seconds for each subsequent job."""
        self.max_job_seconds = 0.0
        """The duration of the slowest job so far."""
        self.is_full_model = False
        """The candidates come from a full model, in which a node may fall back to the CPU."""
        self.is_production = False
        """The candidates run with the runtime's production settings."""
        self.preceding_jobs: Sequence[Job] = ()
        """The jobs that a new process of the runtime under test must run before it fails."""
        self.repeat_count = 1
        """The number of runs that an intermittent failure may need."""
        self.session_repeat_count = 1
        """The number of runs in one session that a race may need."""
        self.reduced_precisions: Sequence[str] = ()
        """The reduced precisions of the runtime under test, which every expected output allows."""
        self._value_cache: tuple[Sample, Arrays] | None = None

    @property
    def comparison_runtimes(self) -> list[RuntimeSpec]:
        """The runtimes that can confirm or contradict the oracle.

        They supply no expected values.
        """
        unoptimized = self.runtime.unoptimized
        excluded = {self.runtime.process_key, unoptimized and unoptimized.process_key}
        others = [spec.parse_spec(name) for name in ("ort-cpu", "reference") if name not in excluded]
        return [unoptimized, *others] if unoptimized else others

    def make_runner(self, runtime: RuntimeSpec) -> Runner:
        """Return a runner for `runtime` with the current timeout."""
        runtime_process = self.process_pool(runtime)
        runtime_process.timeout = self.timeout
        return Runner(RetryPolicy(runtime_process), runtime.transforms)

    def make_job(self, sample: Sample) -> Job:
        """Return the job that runs `sample`."""
        return Job(
            sample.content,
            convert_inputs(sample.inputs),
            is_whole=self.is_full_model and len(sample.nodes) > 1,
            is_production=self.is_production,
            earlier_inputs=tuple(map(convert_inputs, sample.earlier_inputs)),
            repeat_count=self.session_repeat_count,
        )

    def can_race(self, runtime: RuntimeSpec) -> bool:
        """Return whether the results of `runtime` may differ between runs."""
        return self.process_pool(runtime).start().can_race

    def run(self, sample: Sample, runtime: RuntimeSpec | None = None) -> JobResult:
        """Run `sample` on `runtime`, which defaults to the runtime under test."""
        runtime_process, job = self.process_pool(runtime or self.runtime), self.make_job(sample)
        runtime_process.timeout = self.timeout
        try:
            runtime_process.start()
        except CannotRun as error:
            return JobResult("unsupported", str(error))
        if runtime not in (None, self.runtime) and not self.can_race(runtime or self.runtime):
            job = job._replace(repeat_count=1)
        if has_history := bool(self.preceding_jobs) and runtime in (None, self.runtime):
            HistoryReplay(runtime_process).replay_jobs(self.preceding_jobs)
        start_time = time.monotonic()
        job_result = runtime_process(job)
        needs_used_process = has_history or self.repeat_count > 1
        if job_result.status == "crash" and not (job_result.is_fresh or needs_used_process):
            # An earlier model may have corrupted the process.
            return self.run(sample, runtime)
        if job_result.status != "timeout":
            self.max_job_seconds = max(self.max_job_seconds, time.monotonic() - start_time)
        return job_result

    def run_in_new_process(self, sample: Sample) -> JobResult:
        """Run `sample` in a new process of the runtime under test."""
        self.process_pool(self.runtime).close()
        return self.run(sample)

    def compute_expected(self, sample: Sample) -> list[ExpectedOutput] | OracleUnsupportedError:
        """Return the oracle's outputs for `sample`, or its error if it cannot compute them."""
        try:
            with limit_oracle(timeout=self.timeout), allow_reduced_precision(self.reduced_precisions):
                return compute_expected_outputs(sample.model, sample.inputs)
        except OracleUnsupportedError as error:
            return error

    def compute_values(self, sample: Sample, names: Sequence[str]) -> Arrays:
        """Return intermediate values of `sample`, including `names`, to replace their producers.

        They need not be correct, since the oracle evaluates the reduced model on its own inputs.
        """
        if not (self._value_cache and self._value_cache[0] is sample):
            self._value_cache = sample, self._evaluate_on_oracle(sample, list(sample.tensors))
        cached_values = self._value_cache[1]
        for compute in self._evaluate_on_oracle, self._evaluate_on_runtime:
            if missing := [name for name in names if name in sample.tensors and name not in cached_values]:
                cached_values |= compute(sample, missing)
        return cached_values

    def _evaluate_on_oracle(self, sample: Sample, names: Sequence[str]) -> Arrays:
        if subgraph := sample.extract(sample.nodes, names):
            with (
                contextlib.suppress(OracleUnsupportedError, UndefinedBehaviorError),
                limit_oracle(timeout=self.timeout),
            ):
                values = evaluate_model(subgraph.model, subgraph.inputs, False).outputs
                return select_arrays(dict(zip(names, values, strict=True)))
        return {}

    def _evaluate_on_runtime(self, sample: Sample, names: Sequence[str]) -> Arrays:
        if subgraph := sample.extract(sample.nodes, names):
            job_result = self.run(subgraph, self.runtime.unoptimized)
            with contextlib.suppress(KeyError, TypeError, ValueError):
                return dict(zip(names, map(to_array, job_result.outputs), strict=True))
        return {}
