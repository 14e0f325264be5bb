"""An `onnx.backend` that is ONNX's reference evaluator with the bugs in $INJECTED_BUGS."""

import os
import time
import types

import numpy as np
from onnx import TensorProto, inliner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


def has_bug(bug):
    return bug in os.environ.get("INJECTED_BUGS", "").split()


class Abs(OpRun):
    def _run(self, x):
        if (x == -7).any():
            if has_bug("hang"):
                time.sleep(600)
            if has_bug("raise"):
                raise ValueError(f"bad {self.onnx_node.input[0]} of {x.shape} in {os.getcwd()}/k.c")
        y = np.abs(x)
        if has_bug("shape"):
            y = y[None]
        return (np.where(x == -7, x, y) if has_bug("abs") else y,)


class Neg(OpRun):
    def _run(self, x):
        if has_bug("raise") and x.size == 1:
            raise ValueError("an unrelated failure")
        return (np.where(x == 3, x, -x) if has_bug("neg") else -x,)


class Exp(OpRun):
    def _run(self, x):
        y = np.exp(x) * np.float32(1.01 if has_bug("exp") else 1)
        return (np.nextafter(y, np.inf) if has_bug("rounding") else y,)


class Relu(OpRun):
    def _run(self, x):
        if has_bug("nan-neighbor") and np.isnan(x).any():
            return (x + 1,)
        return ((np.fmax if has_bug("nan-to-zero") else np.maximum)(x, x.dtype.type(0)),)


class Div(OpRun):
    def _run(self, a, b):
        if (b == 0).any() or (has_bug("div") and a.size > 9):
            raise ArithmeticError
        return (a // b,)


class MatMul(OpRun):
    def _run(self, a, b):
        if has_bug("long-sum") and min(np.unique(a).size, np.unique(b).size) > 1700:
            return ((a @ b) * a.dtype.type(1.035),)
        return (np.minimum(a, 50) @ b if has_bug("matmul") else a @ b,)


class Twice(OpRun):
    op_domain = "custom"

    def _run(self, x):
        if has_bug("reject"):
            raise ValueError("Twice is rejected")
        return (x * (3 if has_bug("custom") else 2),)


def prepare(model, device):
    input_types = [value.type.tensor_type.elem_type for value in model.graph.input]
    if has_bug("no-int16") and model.graph.node[0].op_type == "Abs" and TensorProto.INT16 in input_types:
        raise NotImplementedError
    if has_bug("fusion"):
        negated = {node.output[0] for node in model.graph.node if node.op_type == "Neg"}
        outputs = {value.name for value in model.graph.output}
        for node in model.graph.node:
            if node.op_type.endswith("Relu") and node.input[0] in negated - outputs:
                node.op_type = "Identity"
                node.ClearField("attribute")
    for node in model.graph.node if has_bug("clip") else ():
        for attribute in [attribute for attribute in node.attribute if attribute.name == "clip"]:
            node.attribute.remove(attribute)
    if has_bug("subgraph"):
        for attribute in (a for node in model.graph.node for a in node.attribute):
            for node in attribute.g.node:
                node.op_type = "Identity" if node.op_type == "Abs" else node.op_type
    model = inliner.inline_local_functions(model)
    evaluator = ReferenceEvaluator(model, new_ops=[Abs, Neg, Exp, Relu, Div, MatMul, Twice])
    names = [value.name for value in model.graph.input]
    return types.SimpleNamespace(run=lambda inputs: evaluator.run(None, dict(zip(names, inputs, strict=True))))
