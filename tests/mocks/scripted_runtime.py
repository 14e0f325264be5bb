"""A mock runtime: ONNX Runtime, except where a keyword in the case id triggers a failure."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Tensor, ThreadPolicy, Unsupported
from onnx_crosscheck.runtimes.ort.cpu import Cpu


def trigger_segfault():
    """Read an invalid address directly, since in a call on Windows ctypes would raise instead."""
    return ctypes.c_int.from_address(8).value


def hang_process():
    """Sleep while holding the GIL, as a hung kernel may."""
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(600_000)
    else:
        ctypes.PyDLL(None).sleep(600)


def kill_worker():
    import psutil

    # On Windows, a virtual environment's launcher is the direct parent.
    ancestors = psutil.Process().parents()
    next(ancestor for ancestor in ancestors if "onnx_crosscheck.schedule.worker" in ancestor.cmdline()).kill()


class ScriptedRuntime(Adapter):
    """Acts on the keywords in each case id and in `always`, and logs to `state_directory`.

    `repaired` is the keyword for jobs without a case id. `batched` makes the adapter fork-safe.
    With `needs`, which is `threads` or `planner`, the keywords apply only to a job with that setting.
    """

    def __init__(self, state_directory="", device="", always="", opt="off", repaired="", batched="", needs=""):
        self.required_setting = needs
        if needs:
            self.thread_policy, self.has_memory_planner = ThreadPolicy(), True
        self.fork_safe = bool(batched)
        self.repaired_keyword = repaired
        self.delegate = Cpu()
        self.state_directory = state_directory
        self.device, self.always, self.opt = device, always, opt
        if "kill-first-worker" in always and self.is_first_occurrence("start"):
            kill_worker()
        if state_directory:
            with open(Path(state_directory, "opened"), "a", encoding="utf-8") as log:
                log.write(f"{os.getpid()} {device.partition(',')[0] or '-'}\n")
        self.is_corrupted = self.has_sticky_error = self.hangs_next_job = False
        self.job_count = 0

    def describe(self):
        return {"version": "scripted 1", "device": "CPU"}

    def is_device(self):
        return bool(self.device)

    def list_process_options(self):
        return [{"device": device} for device in self.device.split(",")]

    def count_starts(self):
        return len(Path(self.state_directory, "opened").read_text().splitlines())

    def is_first_occurrence(self, name):
        marker_path = Path(self.state_directory, name)
        return not marker_path.exists() and not marker_path.touch()

    def has_required_setting(self, job):
        return self.thread_policy.get_count(job) > 1 if self.required_setting == "threads" else job.is_production

    def run(self, job):
        keywords = f"{(job.case or '').rpartition('::')[2]} {self.always}".split()
        keywords += [self.repaired_keyword] * (job.case is None)
        if self.required_setting and not self.has_required_setting(job):
            keywords = []
        self.job_count += 1
        if self.state_directory:
            with open(Path(self.state_directory, "jobs"), "a", encoding="utf-8") as log:
                log.write(f"{os.getpid()} {job.case}\n")
        if "fork" in keywords and not os.fork():
            time.sleep(600 * ("segfault" in keywords))
        if "spawn" in keywords:
            child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
            Path(self.state_directory, "helper").write_text(str(child.pid))
        if "segfault" in keywords:
            os.write(2, b"fatal message\n")
            trigger_segfault()
        if "exit" in keywords:
            os._exit(3)
        if "hang" in keywords or self.hangs_next_job or ("hang-once" in keywords and self.is_first_occurrence("hang")):
            hang_process()
        if "hang-four-times" in keywords and any(map(self.is_first_occurrence, ["1st", "2nd", "3rd", "4th"])):
            hang_process()
        if "sanitizer" in keywords and "SANITIZING" in os.environ:
            report = "Invalid __global__ write of size 4 bytes", "    at kernel+0x70"
            print(*(f"========= {line}" for line in report), sep="\n", flush=True)
        while "wait-for-three-processes" in keywords and self.count_starts() < 3:
            time.sleep(0.02)
        if "illegal-access" in keywords:
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
        if "kill-worker-once" in keywords and self.is_first_occurrence("kill"):
            kill_worker()
        self.hangs_next_job = "hang-next" in keywords
        if "segfault-once" in keywords and self.is_first_occurrence("segfault"):
            trigger_segfault()
        if "slow" in keywords:
            time.sleep(0.05)
        if "raise" in keywords:
            raise RuntimeError("planted failure")
        self.has_sticky_error |= "sticky-error" in keywords
        if "no-kernel" in keywords or self.has_sticky_error:
            raise Unsupported("no such kernel")
        if "lenient" in keywords:
            return Answer([])
        answer = self.delegate.run(job)
        is_incorrect = "incorrect" in keywords or self.is_corrupted or ("stale" in keywords and self.job_count > 1)
        self.is_corrupted |= "corrupt" in keywords
        if is_incorrect or ("misoptimise" in keywords and self.opt != "off"):
            return Answer([Tensor.from_numpy(tensor.numpy() + 1) for tensor in answer.outputs])
        return answer
