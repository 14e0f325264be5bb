"""Jobs whose model is in a file. This runs in the parent, where the onnx package is installed."""

import numpy as np
import onnx

from onnx_cases.graph import external_data, traversal
from onnx_crosscheck.runtimes.adapter import Job, Unsupported


def read_serialized_model(job: Job) -> bytes | memoryview:
    """Return the serialized model of `job`, memory-mapped if it is in a file."""
    return np.memmap(job.path, mode="r").data if job.path and not job.model else job.model


def embed_external_data(job: Job) -> Job:
    """Return `job` with all external data embedded in `model`. Raises Unsupported above 2 GB."""
    assert job.path
    serialized = bytes(read_serialized_model(job))
    model = onnx.ModelProto.FromString(serialized)
    external_tensors = list(filter(external_data.is_external, traversal.iter_tensors(model)))
    if len(serialized) + sum(map(external_data.count_bytes, external_tensors)) > onnx.checker.MAXIMUM_PROTOBUF:
        raise Unsupported("its adapter takes a model only as one message, limited to 2 GB")
    for tensor in external_tensors:
        external_data.embed_data(tensor, job.path)
    return job._replace(model=model.SerializeToString() if external_tensors else serialized, path=None)
