"""`widen=true`: a node with an unsupported type is computed in a wider type and cast back."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from onnx_cases import dtypes
from onnx_cases.graph import schemas, traversal
from onnx_cases.lowering.widening import WIDER_TYPES
from onnx_crosscheck.process import model_files
from onnx_crosscheck.runtimes.adapter import Job, Unsupported
from onnx_crosscheck.runtimes.arrays import from_array
from onnx_crosscheck.transforms import SupportQuery

# Operators that only move or compare values, so integer results are exact in floating point.
EXACT_IN_FLOAT = frozenset(
    "Abs ArgMax ArgMin Clip Concat Equal Expand Gather GatherElements GatherND Greater "
    "GreaterOrEqual Identity Less LessOrEqual Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu "
    "Reshape Sign Slice Split Tile Transpose Trilu Where".split()
)  # fmt: skip
# Operators whose meaning depends on their operands' width.
_WIDTH_DEPENDENT_OPS = frozenset(["BitCast", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"])
_WIDER_UNSIGNED = {dtypes.UINT8: dtypes.UINT32, dtypes.UINT16: dtypes.UINT32, dtypes.UINT32: dtypes.UINT64}
_FP8 = (TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2)


class TypePromotion:
    """Rewrites an unsupported model. Finds missing kernels by running each node in isolation."""

    def __init__(self) -> None:
        self._support_cache: dict[tuple[object, ...], bool] = {}

    def apply(self, job: Job, is_supported: SupportQuery) -> tuple[Job, list[str]]:
        if is_supported(job):
            return job, []
        self._is_supported = is_supported
        try:
            content = model_files.embed_external_data(job).model if job.path else job.model
            model = onnx.shape_inference.infer_shapes(content, strict_mode=True)
        except onnx.shape_inference.InferenceError, Unsupported:
            return job, []
        if notes := list(dict.fromkeys(self._widen_graph(model, model.graph, {}, {}))):
            content = model.SerializeToString()
            job = job._replace(
                model=content, path=None, outline=None, case=None, repair_of=None, derived_from=job.case_ids
            )
        return job, notes

    def _widen_graph(
        self, model: onnx.ModelProto, graph: GraphProto, types: dict[str, TypeProto], constants: dict[str, TensorProto]
    ) -> Iterator[str]:
        constants = constants | {tensor.name: tensor for tensor in graph.initializer}
        types = types | {v.name: v.type for v in (*graph.input, *graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        nodes: list[NodeProto] = []
        for node in graph.node:
            bodies = traversal.get_subgraphs(node)
            for body in bodies:
                yield from self._widen_graph(model, body, types, constants)
            has_types = all(name in types for name in (*node.input, *node.output) if name)
            replacement = [node]
            if has_types and not bodies and not self._has_kernels(model, [node], types, constants):
                for candidate, note in _generate_candidates(model, node, types):
                    if self._has_kernels(model, candidate, types, constants):
                        replacement = candidate
                        yield note
                        break
            nodes += replacement
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _has_kernels(
        self,
        model: onnx.ModelProto,
        nodes: Sequence[NodeProto],
        types: dict[str, TypeProto],
        constants: dict[str, TensorProto],
    ) -> bool:
        """Return whether the runtime has kernels for `nodes`, which replace one node of `model`."""
        inputs = traversal.get_external_names(nodes)
        outputs = [name for name in traversal.get_produced_names(nodes) if name in types]
        key = (
            tuple((entry.domain, entry.version) for entry in model.opset_import),
            *((node.op_type, *(a.SerializeToString() for a in node.attribute)) for node in nodes),
            *(types[name].tensor_type.elem_type for name in (*inputs, *outputs)),
        )
        if key not in self._support_cache:
            feed_names = [name for name in inputs if name not in constants]
            if any(types[name].tensor_type.elem_type in (0, TensorProto.STRING) for name in feed_names):
                return True
            graph = GraphProto(name="probe", node=nodes)
            graph.initializer.extend(constants[name] for name in inputs if name in constants)
            graph.input.extend(helper.make_value_info(name, types[name]) for name in feed_names)
            graph.output.extend(helper.make_value_info(name, types[name]) for name in outputs)
            probe = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)
            ones = {name: from_array(_make_ones(types[name])) for name in feed_names}
            self._support_cache[key] = self._is_supported(Job(probe.SerializeToString(), ones))
        return self._support_cache[key]


def _make_ones(declared: TypeProto) -> dtypes.Array:
    shape = [size.dim_value or 1 for size in declared.tensor_type.shape.dim]
    return np.ones(shape, dtypes.from_onnx(declared.tensor_type.elem_type))


def _generate_candidates(
    model: onnx.ModelProto, node: NodeProto, types: dict[str, TypeProto]
) -> Iterator[tuple[list[NodeProto], str]]:
    """Yield `node` wrapped in casts, and a note, for each valid wider type that is equivalent."""
    if node.domain or node.op_type in _WIDTH_DEPENDENT_OPS or not node.input:
        return
    schema = schemas.get_schema(node.domain, node.op_type, traversal.get_default_opset(model))

    def find_widened_indices(names: Sequence[str], parameters: Sequence[schemas.Parameter]) -> list[int]:
        """Return the indices in `names` of the tensors whose type is being widened."""
        type_variables = (parameters[min(i, len(parameters) - 1)].type_variable for i in range(len(names)))
        # A float with another type variable, such as Pow's exponent, is widened too.
        return [
            i
            for i, (name, type_variable) in enumerate(zip(names, type_variables, strict=True))
            if name
            and types[name].tensor_type.elem_type == source_elem_type
            and (type_variable == data_parameter.type_variable or dtypes.is_float(source_dtype))
        ]

    data_index = 1 if node.op_type == "Where" else 0
    data_parameter = schema.inputs[data_index]
    source_elem_type = types[node.input[data_index]].tensor_type.elem_type
    source_dtype = dtypes.from_onnx(source_elem_type or TensorProto.STRING)
    for wider_dtype in (
        *WIDER_TYPES.get(source_dtype, ()),
        *([_WIDER_UNSIGNED[source_dtype]] if source_dtype in _WIDER_UNSIGNED else ()),
    ):
        changes_kind = dtypes.is_float(wider_dtype) != dtypes.is_float(source_dtype)
        if dtypes.get_schema_name(wider_dtype) not in data_parameter.types or (
            changes_kind and node.op_type not in EXACT_IN_FLOAT
        ):
            continue
        widened_node = traversal.copy_node(node)
        input_casts, output_casts = [], []
        for i in find_widened_indices(node.input, schema.inputs):
            widened_node.input[i] = f"{node.output[0]}.wide_input{i}"
            input_casts.append(_make_cast(node.input[i], widened_node.input[i], dtypes.to_onnx(wider_dtype)))
        for i in find_widened_indices(node.output, schema.outputs):
            widened_node.output[i] = f"{node.output[i]}.wide"
            output_casts.append(_make_cast(widened_node.output[i], node.output[i], source_elem_type))
        yield (
            [*input_casts, widened_node, *output_casts],
            f"widened {node.op_type} from {source_dtype.name} to {wider_dtype.name}",
        )


def _make_cast(source: str, target: str, to: int) -> NodeProto:
    # Disabling saturation preserves infinities, as computing in fp8 would.
    saturate = 0 if to in _FP8 else None
    return helper.make_node("Cast", [source], [target], f"helper.{target}", to=to, saturate=saturate)
