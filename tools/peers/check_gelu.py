"""The check for `polygraphy debug reduce`: it fails if the GELU approximation alters an output."""

import sys

import numpy as np
import onnxruntime as ort


def create_session(is_optimized):
    options = ort.SessionOptions()
    if is_optimized:
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    else:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])


def synthesize_input(value):
    if value.type == "tensor(int64)":
        return np.ones(value.shape, np.int64)
    return np.random.default_rng(0).normal(size=value.shape).astype(np.float32)


unoptimized, optimized = create_session(False), create_session(True)
inputs = {value.name: synthesize_input(value) for value in unoptimized.get_inputs()}
pairs = zip(unoptimized.run(None, inputs), optimized.run(None, inputs), strict=True)
sys.exit(not all(np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs))
