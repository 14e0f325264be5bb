"""An `ort-cuda` adapter that only creates sessions. It runs in onnxruntime-gpu's environment."""

from onnx_crosscheck.runtimes.adapter import Answer, Job
from onnx_crosscheck.runtimes.ort.cuda import Cuda


class PlacementAdapter(Cuda):
    def load_libraries(self) -> None:
        """Load nothing, since installed NVIDIA libraries would override the stubs."""

    def run(self, job: Job) -> Answer:
        _, providers, notes = self.load(job)
        return Answer([], providers, notes)
