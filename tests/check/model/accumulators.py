"""A runtime whose sums are correct, but are accumulated in the tensor's own type."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnx_crosscheck.process import model_files
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.arrays import from_array, to_array


def sum_sequentially(terms):
    return np.add.accumulate(terms, -1, terms.dtype)[..., -1]


def split_terms(terms, length):
    padding = np.zeros((*terms.shape[:-1], -terms.shape[-1] % length), terms.dtype)
    return np.concatenate([terms, padding], -1).reshape(*terms.shape[:-1], -1, length)


def sum_in_blocks(terms):
    return sum_sequentially(sum_sequentially(split_terms(terms, 100)))


def sum_in_lanes(terms):
    return sum_sequentially(sum_sequentially(split_terms(terms, 6).swapaxes(-1, -2)))


def sum_pairwise(terms):
    while terms.shape[-1] > 1:
        terms = sum_sequentially(split_terms(terms, 2))
    return terms[..., 0]


def sum_in_float32(terms):
    return terms.astype(np.float32).sum(-1).astype(terms.dtype)


ORDERS = sum_sequentially, sum_in_blocks, sum_in_lanes, sum_pairwise, sum_in_float32


def make_runtime(sum_terms, factor=1.0, node_name=None):
    """`add` sums along the last axis. `factor` scales each sum, or only that of the named node."""

    class SumOperator(OpRun):
        op_domain = ""

        def _run(self, *operands, **attributes):
            y = self.compute(*operands)
            is_scaled = node_name in (None, self.onnx_node.name)
            return ((y.astype(np.float64) * (factor if is_scaled else 1)).astype(y.dtype),)

    def multiply(a, b):
        return sum_terms(a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :])

    def divide(x, count):
        return (x.astype(np.float64) / count).astype(x.dtype)

    def convolve(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2], 2).swapaxes(1, 2)
        columns = windows.reshape(*windows.shape[:2], -1).swapaxes(1, 2)
        return multiply(w.reshape(len(w), -1), columns)

    def softmax(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / sum_terms(powers)[..., None]

    def normalize(x, scale, bias):
        centered = x - divide(sum_terms(x), x.shape[-1])[..., None]
        variance = divide(sum_terms(centered * centered), x.shape[-1])[..., None]
        return centered / np.sqrt(variance + x.dtype.type(1e-5)) * scale[:, None] + bias[:, None]

    # Each function hard-codes the attributes that the tests use.
    functions = {
        "MatMul": multiply,
        "Gemm": lambda a, b, c: multiply(a, b.T) + c,
        "Einsum": multiply,
        "Conv": convolve,
        "ReduceSum": lambda x, axes: sum_terms(x)[..., None],
        "ReduceMean": lambda x, axes=None: divide(sum_terms(x), x.shape[-1])[..., None],
        "ReduceL2": lambda x, axes: np.sqrt(sum_terms(x * x))[..., None],
        "AveragePool": lambda x: divide(sum_terms(split_terms(x, 512)), 512),
        "CumSum": lambda x, axis: np.add.accumulate(x, -1, x.dtype),
        "Softmax": softmax,
        "InstanceNormalization": normalize,
    }
    operators = [type(n, (SumOperator,), {"compute": staticmethod(f)}) for n, f in functions.items()]

    def run_job(job):
        evaluator = ReferenceEvaluator(
            onnx.load_from_string(bytes(model_files.read_serialized_model(job))), new_ops=operators
        )
        with np.errstate(all="ignore"):
            outputs = evaluator.run(None, {name: to_array(x) for name, x in job.inputs.items()})
        return JobResult("ok", "", list(map(from_array, outputs)))

    return run_job
