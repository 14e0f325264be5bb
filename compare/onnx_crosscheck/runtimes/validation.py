"""ONNX's checker, for runtimes that do no validation."""

from __future__ import annotations

import re
from typing import Any

import onnx

from onnx_crosscheck.runtimes.adapter import Failed, Unsupported
from onnx_crosscheck.runtimes.error_classification import normalize_message

# A node that reports an error from within a subgraph or a function.
_ENCLOSING_NODE = re.compile(r"\(op_type:(\w+)[^\n]*?\): \[ShapeInferenceError\] Inference error")


def load_checked_model(content: bytes) -> onnx.ModelProto:
    """Parse and check `content`. Raises Failed if it is invalid, and Unsupported if too new."""
    model = onnx.load_from_string(content)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    if model.ir_version > onnx.IR_VERSION or opset > onnx.defs.onnx_opset_version():
        raise Unsupported(f"IR version {model.ir_version} with opset {opset} needs a newer onnx")
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        # An error inside the function body of a standard operator does not make the model invalid.
        if not any(_has_function_body(op_type, opset) for op_type in _ENCLOSING_NODE.findall(str(error))):
            raise Failed(f"ONNX's checker: {normalize_message(str(error))}") from None
    return model


def _has_function_body(op_type: str, opset: int) -> bool:
    schema: Any = onnx.defs.has(op_type, opset) and onnx.defs.get_schema(op_type, opset)
    return bool(schema and schema.has_function)
