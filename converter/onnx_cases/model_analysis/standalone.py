"""Conversion of a standalone model, which has no expected outputs, to a case."""

import os

import onnx

from onnx_cases.case import Case, InputSet, ModelFile, SynthesisResult
from onnx_cases.graph import external_data, validation
from onnx_cases.limits import ConversionOptions
from onnx_cases.model_analysis.indexed_model import IndexedModel, get_node_label
from onnx_cases.model_analysis.inputs import user_inputs
from onnx_cases.model_analysis.inputs.synthesis import Inputs, InputSynthesizer

_SCORES_TYPE = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, None])


def populate_case(
    case: Case, path: str, content: bytes, options: ConversionOptions, data_directory: str | None = None
) -> None:
    """Populate `case` from the serialized model `content` at `path`.

    Inputs are read from `data_directory` if it is set, and otherwise from `options.inputs`. Any
    that the latter lacks are synthesized.
    """
    indexed_model = IndexedModel(content, path, options.limits)
    if stripped := _remove_zipmaps(indexed_model, content):
        content, case.removed_nodes = stripped
        indexed_model = IndexedModel(content, path, options.limits)
    validation.set_case_metadata(case, indexed_model.proto, path)
    case.model, case.is_full_model = content, len(indexed_model.nodes) > 1
    case.is_production = True
    if indexed_model.has_external_data or len(content) > external_data.LARGE_MODEL_BYTES:
        case.file = ModelFile(os.path.abspath(path), None if stripped else content)
    case.outputs = validation.get_declared_outputs(indexed_model.proto)
    if data_directory:
        case.inputs = user_inputs.load_directory(indexed_model, data_directory)
        return
    supplied_sets = [user_inputs.load_archive(indexed_model, archive) for archive in options.inputs]
    input_sets = [_complete_inputs(indexed_model, supplied, options) for supplied in supplied_sets or [{}]]
    case.input_sets = [InputSet(inputs, [*case.outputs]) for inputs, _ in input_sets]
    case.synthesis = input_sets[0][1]


def _complete_inputs(
    indexed_model: IndexedModel, supplied: Inputs, options: ConversionOptions
) -> tuple[Inputs, SynthesisResult | None]:
    """Return a complete input set, and its synthesis record if `supplied` lacks any input."""
    synthesizer = InputSynthesizer(indexed_model, supplied, dict(options.dims), options.seed)
    return (supplied, None) if supplied and len(supplied) == len(indexed_model.inputs) else synthesizer.search_inputs()


def _remove_zipmaps(indexed_model: IndexedModel, content: bytes) -> tuple[bytes, list[str]] | None:
    """Return the model without its output ZipMap nodes, and their labels. None if it has none."""
    if not any(node.op_type == "ZipMap" for node in indexed_model.nodes):
        return None
    model, removed_labels = onnx.load_from_string(content), []
    for value in model.graph.output:
        for node in list(model.graph.node):
            if node.op_type == "ZipMap" and list(node.output) == [value.name] and node.input:
                removed_labels.append(get_node_label(node))
                value.name = node.input[0]
                value.type.CopyFrom(_SCORES_TYPE)
                model.graph.node.remove(node)
    return model.SerializeToString(), removed_labels
