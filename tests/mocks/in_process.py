"""In-process mocks of runtime processes, for failures that neither crash nor hang."""

import contextlib

from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.process.messages import AdapterInfo

STATELESS_ADAPTER = AdapterInfo({}, False, True, True, (), True, None, [], "", "")


class FunctionProcess:
    """A `ProcessHandle` whose jobs are run by `run_job`, which returns a JobResult."""

    def __init__(self, run_job, adapter_info=STATELESS_ADAPTER):
        self._run_job, self._adapter_info = run_job, adapter_info

    def __call__(self, job):
        return self._run_job(job)

    def run_batch(self, jobs, timeout_fraction=1):
        return [self._run_job(jobs[0])]

    def start(self):
        return self._adapter_info

    def lock_process(self):
        return contextlib.nullcontext()

    def get_restart_seconds(self):
        return 0

    def get_preceding_jobs(self, process_id, sequence_number):
        return []

    def restart(self):
        pass

    close = restart


def make_runner(run_job):
    """Return a Runner whose jobs are run by `run_job`."""
    return Runner(RetryPolicy(FunctionProcess(run_job)))
