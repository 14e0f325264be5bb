"""ONNX Runtime with rounding nodes inserted around its kernels, and optionally an injected bug."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper

from onnx_crosscheck.runtimes.ort.cpu import Cpu

# The inputs that reach a cuBLAS or cuDNN product in ONNX Runtime's CUDA provider.
PRODUCT_INPUTS = {
    **dict.fromkeys(["MatMul", "Gemm", "Conv", "ConvTranspose"], (0, 1)),
    # Its other operand is interpolated within the kernel.
    "DeformConv": (1,),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (0, 1, 2)),
    **dict.fromkeys(["Attention", "Einsum"], (0, 1, 2)),
    "FusedMatMul": (0, 1),
}
SIGNIFICAND_BITS = {"tf32-products": 11, "bfloat16-products": 8, "bfloat16": 8}


class NodeEmitter:
    """Appends nodes that have unique output names to `nodes`."""

    def __init__(self):
        self.nodes, self._counter = [], itertools.count()

    def emit(self, op_type, *inputs, **attributes):
        output = f"mock/{next(self._counter)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def emit_constant(self, value, dtype=np.float64):
        return self.emit("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def _emit_nearest(self, x, bit_count):
        """Veltkamp's splitting, in float64."""
        scaled = self.emit("Mul", x, self.emit_constant(2.0 ** (53 - bit_count) + 1))
        return self.emit("Sub", scaled, self.emit("Sub", scaled, x))

    def emit_rounding(self, name, bit_count, is_truncated):
        x = self.emit("Cast", name, to=TensorProto.DOUBLE)
        y = self._emit_nearest(x, bit_count)
        if is_truncated:
            # 0.7 to 1.4 steps towards zero, which rounds to one step.
            smaller = self.emit("Mul", y, self.emit_constant(1 - 1.4 * 2.0**-bit_count))
            is_above = self.emit("Greater", self.emit("Abs", y), self.emit("Abs", x))
            y = self.emit("Where", is_above, self._emit_nearest(smaller, bit_count), y)
        magnitude, rounded = self.emit("Abs", name), self.emit("Cast", y, to=TensorProto.FLOAT)
        is_finite = self.emit("Less", magnitude, self.emit_constant(np.inf, "f4"))
        is_normal = self.emit("Greater", magnitude, self.emit_constant(2.0**-126, "f4"))
        return self.emit("Where", self.emit("And", is_finite, is_normal), rounded, name)


class RoundingRuntime(Cpu):
    """Declares and simulates `precision`, by `rounding`: `nearest` or `truncate`.

    `bug` is `scale`, `dropped-term` or `bfloat16-operands` in products, or `inexact-add`. With
    `node`, only the node of that name has it.
    """

    def __init__(self, precision="tf32-products", rounding="nearest", bug="", node="", opt="off"):
        super().__init__(opt)
        self._precision, self._is_truncated = precision, rounding == "truncate"
        self._bug, self._node_name = bug, node

    def list_reduced_precisions(self):
        return [self._precision]

    def run(self, job):
        model = onnx.load_from_string(job.model)
        if model.functions:
            model = inliner.inline_local_functions(model)
        model, self._emitter = onnx.shape_inference.infer_shapes(model), NodeEmitter()
        if self._rewrite_graph(model.graph, set()):
            opset = next(entry for entry in model.opset_import if not entry.domain)
            opset.version = max(opset.version, 9)
            job = job._replace(model=model.SerializeToString(), outline=None)
        return super().run(job)

    def _rewrite_graph(self, graph, outer_float_names):
        """Return whether any node was inserted."""
        declared = *graph.input, *graph.value_info, *graph.output
        float_names = outer_float_names.union(
            (value.name for value in declared if value.type.tensor_type.elem_type == 1),
            (tensor.name for tensor in graph.initializer if tensor.data_type == 1),
        )
        nodes, is_changed = [], False
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    is_changed |= self._rewrite_graph(attribute.g, float_names)
            self._emitter.nodes = nodes
            self._rewrite_node(node, float_names)
        is_changed |= len(nodes) > len(graph.node)
        graph.ClearField("node")
        graph.node.extend(nodes)
        return is_changed

    def _rewrite_node(self, node, float_names):
        emitter, bit_count = self._emitter, SIGNIFICAND_BITS[self._precision]
        bug = self._bug if self._node_name in ("", node.name) else ""
        indices = PRODUCT_INPUTS.get(node.op_type, ()) if len(node.input) > 1 else ()
        is_product = bool(indices) and node.input[0] in float_names
        if self._precision == "bfloat16":
            indices = [0] if node.op_type in ("Resize", "Upsample") else range(len(node.input))
        if is_product and bug == "bfloat16-operands":
            bit_count = 8
        if is_product and node.op_type == "Attention" and any(node.output[1:3]):
            self._split_cache_outputs(node)
        for index, name in enumerate(node.input):
            if index in indices and name in float_names:
                node.input[index] = emitter.emit_rounding(name, bit_count, self._is_truncated)
        if is_product and bug == "dropped-term":
            node.input[0] = self._emit_zero_last_column(node.input[0])
        emitter.nodes.append(node)
        output = node.output[0]
        has_inexact_output = bug == "inexact-add" and node.op_type == "Add"
        if output in float_names and (has_inexact_output or (is_product and bug == "scale")):
            node.output[0] = result = f"{output}/exact"
            if has_inexact_output:
                result = emitter.emit_rounding(result, bit_count, self._is_truncated)
            else:
                result = emitter.emit("Mul", result, emitter.emit_constant(1.01, "f4"))
            emitter.nodes.append(helper.make_node("Identity", [result], [output]))

    def _split_cache_outputs(self, node):
        """Compute the present key and value, which enter no product, from unrounded inputs."""
        self._emitter.nodes.append(exact := onnx.NodeProto.FromString(node.SerializeToString()))
        exact.name = ""
        for index, name in enumerate(node.output):
            (node if index in (1, 2) else exact).output[index] = name and f"{name}/unused"

    def _emit_zero_last_column(self, name):
        """Set the last column of the tensor `name` to zero. This requires opset 11."""
        emit, emit_constant = self._emitter.emit, self._emitter.emit_constant
        width = emit("Gather", emit("Shape", name), emit_constant(-1, "i8"))
        remaining = emit("Range", width, emit_constant(0, "i8"), emit_constant(-1, "i8"))
        mask = emit("Greater", remaining, emit_constant(1, "i8"))
        return emit("Mul", name, emit("Cast", mask, to=TensorProto.FLOAT))
