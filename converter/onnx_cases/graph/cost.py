"""The approximate cost of running a model, from the sizes of its tensors."""

import math

import onnx

from onnx_cases.case import Case, InputSet
from onnx_cases.graph import traversal

MIN_PARALLEL_ELEMENTS = 1 << 12
"""A runtime computes a model with fewer elements in one thread."""
_MAX_INFERRED_MODEL_BYTES = 16 << 20
_MAX_SHAPE_ELEMENTS = 32


def estimate_element_count(case: Case) -> int:
    """Return the approximate number of elements of all tensors in the largest run of `case`."""
    input_set = max(case.input_sets, key=_count_data_elements)
    data_count, content = _count_data_elements(input_set), case.model or b""
    if case.synthesis:
        return max(case.synthesis.element_count, data_count + len(content) // 4)
    if len(content) > _MAX_INFERRED_MODEL_BYTES:
        return data_count + len(content)
    model = onnx.ModelProto.FromString(content)
    weight_count = sum(math.prod(tensor.dims) for tensor in traversal.iter_tensors(model))
    if len(model.graph.node) < 2:
        return data_count + weight_count
    # A tensor of unknown size is assumed to be as large as the inputs and outputs.
    return data_count + weight_count + sum(size or data_count for size in _infer_sizes(model, input_set))


def _count_data_elements(input_set: InputSet) -> int:
    output_count = sum(abs(math.prod(output.shape)) for output in input_set.outputs)
    return output_count + sum(array.size for array in input_set.inputs.values())


def _infer_sizes(model: onnx.ModelProto, input_set: InputSet) -> list[int]:
    """Return the size of each intermediate tensor, or 0 if it is unknown. This modifies `model`."""
    for value in model.graph.input:
        if (array := input_set.inputs.get(value.name)) is not None:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
            if array.dtype.kind == "i" and array.size <= _MAX_SHAPE_ELEMENTS:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    try:
        inferred_values = onnx.shape_inference.infer_shapes(model).graph.value_info
    except onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError:
        return [0] * len(model.graph.node)
    return [abs(math.prod(size.dim_value for size in value.type.tensor_type.shape.dim)) for value in inferred_values]
