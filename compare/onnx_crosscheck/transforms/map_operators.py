"""Rewrites of ZipMap and DictVectorizer, which let a runtime be checked on the rest of a classical model."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx_cases.dtypes import Array
from onnx_cases.graph import maps, schemas, traversal
from onnx_cases.graph.serialization import decode_attribute
from onnx_crosscheck.process import model_files
from onnx_crosscheck.runtimes.adapter import Job, Tensor
from onnx_crosscheck.transforms import SupportQuery

_DEFAULT_OPSET = 13
# The first opsets in which Reshape has a shape input, Expand exists, and Pad has a pads input.
_RESHAPE_OPSET, _EXPAND_OPSET, _PAD_INPUT_OPSET = 5, 8, 11
# From this IR version, an initializer need not be a graph input.
_MIN_IR_VERSION = 4
_ZIPMAP_PROBE = """<ir_version: 7, opset_import: ["": 13, "ai.onnx.ml": 1]>
    probe (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }"""


class ZipMapFallback:
    """On a runtime that lacks ZipMap, a full model returns the tensor that `graph.maps` defines for its result."""

    def __init__(self) -> None:
        self._has_zipmap: bool | None = None

    def apply(self, job: Job, is_supported: SupportQuery) -> tuple[Job, list[str]]:
        # A model in a file may be large, so it is searched only if the runtime may lack ZipMap.
        if not job.is_whole or self._has_zipmap or (job.model and b"ZipMap" not in job.model):
            return job, []
        # The tensor of an empty sequence has no columns, unlike the result of the helper nodes.
        is_empty = any(0 in x.shape for inputs in (job.inputs, *job.later_inputs) for x in inputs.values())
        if is_empty or (self._has_zipmap is None and is_supported(job)):
            return job, []
        content = model_files.read_serialized_model(job)
        if not (rewriter := _Rewriter.load(content, "ZipMap", _RESHAPE_OPSET)):
            return job, []
        if self._has_zipmap is None:
            probe = onnx.parser.parse_model(_ZIPMAP_PROBE).SerializeToString()
            self._has_zipmap = is_supported(Job(probe, {"x": Tensor.from_numpy(np.ones((1, 2), np.float32))}))
        if self._has_zipmap or not rewriter.replace_nodes(_replace_zipmap):
            return job, []
        return rewriter.make_job(job), ["ZipMap was not run, since the runtime lacks it"]


class DictVectorizerRank:
    """ONNX's text gives DictVectorizer the shape [n], and converters rely on [1, n]. The first becomes the second."""

    def apply(self, job: Job, is_supported: SupportQuery) -> tuple[Job, list[str]]:
        # Only a map input can reach a DictVectorizer, and a map is a tensor of strings.
        if not any(tensor.type == TensorProto.STRING for tensor in job.inputs.values()):
            return job, []
        rewriter = _Rewriter.load(model_files.read_serialized_model(job), "DictVectorizer", _EXPAND_OPSET)
        if not (rewriter and rewriter.replace_nodes(_expand_to_row)):
            return job, []
        return rewriter.make_job(job), ["DictVectorizer's output may have the shape [n] or [1, n]"]


class _Rewriter:
    """Replaces the nodes of one operator of ai.onnx.ml in the main graph of `model`."""

    def __init__(self, model: onnx.ModelProto, op_type: str) -> None:
        self.model, self.graph, self._op_type = model, model.graph, op_type

    @classmethod
    def load(cls, content: bytes | memoryview, op_type: str, min_opset: int) -> _Rewriter | None:
        """Return None unless the model `content` may have `op_type`, and can have helper nodes of `min_opset`."""
        if not re.search(op_type.encode(), content):
            return None
        model = onnx.ModelProto.FromString(bytes(content))
        if all(node.domain == schemas.ML_DOMAIN for node in model.graph.node):
            imports = [entry for entry in model.opset_import if entry.domain not in ("", "ai.onnx")]
            model.ClearField("opset_import")
            model.opset_import.extend([*imports, helper.make_opsetid("", _DEFAULT_OPSET)])
        model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
        return cls(model, op_type) if traversal.get_default_opset(model) >= min_opset else None

    def replace_nodes(self, replace: Callable[[_Rewriter, NodeProto], Sequence[NodeProto] | None]) -> bool:
        """Replace each node for which `replace` returns nodes. Return whether there was one."""
        nodes: list[NodeProto] = []
        for node in self.graph.node:
            is_target = (node.domain, node.op_type, len(node.output)) == (schemas.ML_DOMAIN, self._op_type, 1)
            nodes += (is_target and replace(self, node)) or [node]
        is_changed = len(nodes) != len(self.graph.node)
        self.graph.ClearField("node")
        self.graph.node.extend(nodes)
        return is_changed

    def make_helper(self, op_type: str, source: str, target: str, *constants: Array, **attributes: Any) -> NodeProto:
        """Return a helper node from `source` to `target`, whose other inputs are new initializers."""
        names = [f"{target}.operand{index}" for index in range(len(constants))]
        self.graph.initializer.extend(map(numpy_helper.from_array, constants, names, strict=True))
        return helper.make_node(op_type, [source, *names], [target], f"helper.{target}", **attributes)

    def list_declarations(self, name: str) -> list[onnx.ValueInfoProto]:
        return [value for value in (*self.graph.output, *self.graph.value_info) if value.name == name]

    def make_job(self, job: Job) -> Job:
        """Return `job` with the rewritten model."""
        content = self.model.SerializeToString()
        return job._replace(model=content, outline=None, case=None, repair_of=None, derived_from=job.case_ids)


def _replace_zipmap(rewriter: _Rewriter, node: NodeProto) -> list[NodeProto] | None:
    """Return nodes that sort the columns by key and append the keys' checksum, unless another node reads `node`."""
    name = node.output[0]
    keys = [key for a in node.attribute if a.name.startswith("classlabels_") for key in decode_attribute(a)]
    if not (keys and node.input) or any(name in traversal.get_consumed_names(n) for n in rewriter.graph.node):
        return None
    for value in rewriter.list_declarations(name):
        value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(keys) + 1]))
    rows, sorted_rows, pads, checksum = f"{name}.rows", f"{name}.sorted", [0, 0, 0, 1], maps.compute_key_checksum(keys)
    if traversal.get_default_opset(rewriter.model) < _PAD_INPUT_OPSET:
        pad = rewriter.make_helper("Pad", sorted_rows, name, pads=pads, value=checksum)
    else:
        pad = rewriter.make_helper("Pad", sorted_rows, name, np.array(pads), np.array(checksum, np.float32))
    return [
        rewriter.make_helper("Reshape", node.input[0], rows, np.array([-1, len(keys)])),
        rewriter.make_helper("Gather", rows, sorted_rows, np.argsort(np.array(keys, object)), axis=1),
        pad,
    ]


def _expand_to_row(rewriter: _Rewriter, node: NodeProto) -> list[NodeProto]:
    """Return `node` and a broadcast to rank 2, which changes only a vector."""
    name, vectorizer = node.output[0], traversal.copy_node(node)
    vectorizer.output[0] = f"{name}.unexpanded"
    for value in rewriter.list_declarations(name):
        if len(dimensions := value.type.tensor_type.shape.dim) == 1:
            dimensions.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    map_types = (value.type.map_type for value in rewriter.graph.input if value.name in node.input)
    # Some runtimes expand by a multiplication, which strings lack.
    has_strings = any(map_type.value_type.tensor_type.elem_type == TensorProto.STRING for map_type in map_types)
    op_type, shape = ("Reshape", [1, -1]) if has_strings else ("Expand", [1, 1])
    return [vectorizer, rewriter.make_helper(op_type, vectorizer.output[0], name, np.array(shape))]
