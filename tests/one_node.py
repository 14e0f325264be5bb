"""Helpers that evaluate a single-node model with the oracle."""

import numpy as np
from onnx import helper

from onnx_cases.oracle.evaluate import evaluate_model
from onnx_cases.oracle.expected_outputs import make_expected_output
from onnx_cases.oracle.values import UnknownValue


def make_node_model(op_type, inputs, opset, output_count, attributes):
    """Return a model of one `op_type` node, and its `inputs` by name. None omits an input."""
    domain = attributes.get("domain", "")
    input_names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    output_names = [f"y{i}" for i in range(output_count)]
    graph = helper.make_graph(
        [helper.make_node(op_type, input_names, output_names, **attributes)],
        "one node",
        [helper.make_empty_tensor_value_info(name) for name in input_names if name],
        [helper.make_empty_tensor_value_info(name) for name in output_names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)])
    return model, {name: np.asarray(x) for name, x in zip(input_names, inputs, strict=True) if name}


class OracleOutput:
    """An output's expected value, its bounds, and the mask of its unspecified elements."""

    def __init__(self, interval):
        self.is_unknown = isinstance(interval, UnknownValue)
        output = make_expected_output(helper.make_empty_tensor_value_info("y"), interval)
        self.value = output.values
        self.low, self.high = [self.value] * 2 if output.bounds is None else output.bounds
        self.undefined_flags = np.zeros(self.value.shape, bool) | (
            output.undefined_flags is not None and output.undefined_flags > 0
        )

    def accepts_values(self, values):
        """Return whether each of `values` is within the bounds, or its element is unspecified."""
        values = np.asarray(values)
        assert values.shape == self.value.shape
        return self.undefined_flags | ((self.low <= values) & (values <= self.high))

    def encloses_values(self, values):
        """Return whether all `values` are within the bounds, and no element is unspecified."""
        return not self.undefined_flags.any() and self.accepts_values(values).all()


def run_node(op_type, *inputs, opset=22, outputs=1, **attributes):
    """Return the OracleOutput of `op_type` on `inputs`, or a list if `outputs` is above 1.

    Also assert that an evaluation without bounds gives values that these outputs accept.
    """
    model, feeds = make_node_model(op_type, inputs, opset, outputs, attributes)
    oracle_outputs = [OracleOutput(interval) for interval in evaluate_model(model, feeds).outputs]
    if not any(output.is_unknown for output in oracle_outputs):
        untracked = evaluate_model(model, feeds, tracks_bounds=False).outputs
        for output, interval in zip(oracle_outputs, untracked, strict=True):
            assert (output.accepts_values(interval.to_array()) | (output.value != output.value)).all()
    return oracle_outputs if outputs > 1 else oracle_outputs[0]


def f32(values):
    """Return `values` as a float32 array."""
    return np.array(values, np.float32)


def make_image(values, dtype=np.float32):
    """Return `values` as an image of `dtype`, with one channel and a batch size of 1."""
    return np.array(values, dtype)[None, None]
