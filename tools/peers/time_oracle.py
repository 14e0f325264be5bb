"""Time the oracle and ONNX's reference evaluator in this process: time_oracle.py PATH...

Each model is parsed once. Only the cases that both can run are counted. Each side has run the
cases once before it is timed, so that imports are excluded.
"""

import sys
import time
import warnings

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from tabulate import tabulate

import onnx_crosscheck
from onnx_cases.oracle.evaluate import evaluate_model

LARGE_OPERATORS = {
    "Conv": ([(1, 64, 56, 56), (64, 64, 3, 3)], "<pads=[1,1,1,1]>"),
    "Conv, depthwise": ([(1, 96, 56, 56), (96, 1, 3, 3)], "<pads=[1,1,1,1], group=96>"),
    "ConvTranspose": ([(1, 32, 28, 28), (32, 16, 4, 4)], "<strides=[2,2]>"),
    "MaxPool": ([(1, 32, 112, 112)], "<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"),
    "AveragePool": ([(1, 32, 56, 56)], "<kernel_shape=[3,3], pads=[1,1,1,1]>"),
}


def make_large_cases(name):
    shapes, attributes = LARGE_OPERATORS[name]
    inputs = {f"x{i}": np.random.default_rng(i).random(s, np.float32) for i, s in enumerate(shapes)}
    declared = ", ".join(f"float{list(x.shape)} {key}" for key, x in inputs.items())
    node = f"y = {name.partition(',')[0]}{attributes}({', '.join(inputs)})"
    text = f'<opset_import: ["": 21]> g ({declared}) => (float[?,?,?,?] y) {{ {node} }}'
    return [(onnx.parser.parse_model(text), inputs)] * 3


def load_cases(paths):
    for case in onnx_crosscheck.load(paths):
        if case.model and not case.ruling and case.byte_count < 1 << 26:
            yield onnx.ModelProto.FromString(case.model), case.inputs


def time_evaluators(cases):
    totals, count = np.zeros(2), 0
    for model, inputs in cases:
        try:
            start = time.perf_counter()
            [interval.to_array() for interval in evaluate_model(model, inputs, tracks_bounds=False).outputs]
            middle = time.perf_counter()
            ReferenceEvaluator(model).run(None, inputs)
        except Exception:
            continue
        totals, count = totals + np.diff([start, middle, time.perf_counter()]), count + 1
    return count, *totals, totals[1] / totals[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    workloads = {path: list(load_cases(path)) for path in sys.argv[1:]}
    workloads |= {f"A large {name}": make_large_cases(name) for name in LARGE_OPERATORS}
    table = [[name, *[time_evaluators(cases) for _ in range(2)][1]] for name, cases in workloads.items()]
    headings = ["Work", "Cases", "Oracle (s)", "Reference (s)", "Ratio"]
    print(tabulate(table, headings, "github", floatfmt=".3g"))
