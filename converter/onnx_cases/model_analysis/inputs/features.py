"""Values for the inputs of classical models: their own thresholds, categories and vocabulary.

Each estimator and encoder contributes values for the columns of its operand. These are traced back to the model's
inputs, through the nodes that select, concatenate and rescale columns.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from onnx_cases.case import FeatureValues
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import ML_DOMAIN
from onnx_cases.graph.serialization import decode_attribute
from onnx_cases.model_analysis.indexed_model import IndexedModel
from onnx_cases.model_analysis.op_categories import get_attribute

type Columns = dict[int | None, FeatureValues]
"""By index on the last axis. The key None applies to every column."""
type Attributes = dict[str, Any]

_MAX_VALUE_COUNT = 256
_TEXT_OPS = frozenset(["Tokenizer", "TfIdfVectorizer"])
_ELEMENTWISE_OPS = frozenset(["Cast", "Identity", "StringNormalizer"])
_SHAPE_PRESERVING_OPS = _ELEMENTWISE_OPS | {"Binarizer", "Imputer", "LabelEncoder", "Normalizer", "Scaler"}
_ARITHMETIC_OPS = frozenset(["Add", "Sub", "Mul", "Div"])
_RESHAPING_OPS = frozenset(["Flatten", "Reshape", "Squeeze", "Unsqueeze"])
_KEY_ATTRIBUTES = (
    "cats_strings", "cats_int64s", "classes_strings", "keys_strings", "keys_int64s", "keys_floats", "keys_tensor",
    "string_vocabulary", "int64_vocabulary", "pool_strings", "pool_int64s",
)  # fmt: skip


def find_feature_values(indexed_model: IndexedModel, get_shape: Callable[[str], tuple[int, ...]]) -> dict[str, Columns]:
    """Return the columns of each input that has any. `get_shape` returns 0 for an unknown size."""
    if not any(node.domain == ML_DOMAIN or node.op_type in _TEXT_OPS for node in indexed_model.nodes):
        return {}
    tracer = _ColumnTracer(indexed_model, get_shape)
    for node in reversed(indexed_model.nodes):
        # A malformed node is reported when it is evaluated.
        try:
            tracer.visit(node)
        except ValueError, LookupError, TypeError, ZeroDivisionError:
            continue
    return {name: tracer.columns[name] for name in indexed_model.inputs if tracer.columns[name]}


def _limit_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """Return an evenly spaced sample of the distinct `values`."""
    distinct_values = tuple(dict.fromkeys(values))
    return distinct_values[:: math.ceil(len(distinct_values) / _MAX_VALUE_COUNT) or 1]


def _make_numeric(values: Array) -> FeatureValues:
    return FeatureValues(thresholds=_limit_values(np.unique(values[np.isfinite(values)]).tolist()))


def _get_array(attributes: Attributes, *names: str) -> Array:
    value: Any = next((attributes[name] for name in names if name in attributes), [])
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)


def _list_tree_columns(attributes: Attributes) -> Columns:
    feature_ids, modes = _get_array(attributes, "nodes_featureids"), _get_array(attributes, "nodes_modes").astype(str)
    thresholds = _get_array(attributes, "nodes_values_as_tensor", "nodes_values", "nodes_splits").astype(np.float64)
    # TreeEnsemble numbers its modes: 4 and 5 test equality, and 6 membership.
    is_equality, is_membership = np.isin(modes, ["BRANCH_EQ", "BRANCH_NEQ", "4", "5"]), modes == "6"
    is_ordering = ~(is_equality | is_membership | (modes == "LEAF"))
    members = _get_array(attributes, "membership_values").astype(np.float64)
    is_member = ~np.isnan(members)
    member_features = feature_ids[is_membership][np.cumsum(~is_member)[is_member]]
    columns: Columns = {None: FeatureValues(accepts_nan=True)}
    for index in np.unique(feature_ids[modes != "LEAF"]).tolist():
        is_feature = feature_ids == index
        categories = [*thresholds[is_feature & is_equality], *members[is_member][member_features == index]]
        columns[index] = _make_numeric(thresholds[is_feature & is_ordering])._replace(
            categories=_limit_values(map(float, categories))
        )
    return columns


def _list_matrix_columns(rows: Array) -> Columns:
    return {index: _make_numeric(column) for index, column in enumerate(rows.T)}


def _list_linear_columns(attributes: Attributes) -> Columns:
    """Return values around the point where all scores are zero, at a distance that changes them by about 1."""
    intercepts = _get_array(attributes, "intercepts").astype(np.float64)
    weights = _get_array(attributes, "coefficients").reshape(len(intercepts), -1)
    center = np.linalg.lstsq(weights, -intercepts)[0]
    magnitudes = np.abs(weights).max(0)
    spread = 2 / np.maximum(magnitudes, magnitudes.mean()) / math.sqrt(len(center))
    return _list_matrix_columns(center + np.array([[-1], [0], [1]]) * spread)


class _ColumnTracer:
    """Collects `columns` for each value. Nodes must be visited in reverse topological order."""

    def __init__(self, indexed_model: IndexedModel, get_shape: Callable[[str], tuple[int, ...]]) -> None:
        self._weights, self._get_shape = indexed_model.weights, get_shape
        self.columns: dict[str, Columns] = defaultdict(dict)
        self._widths: dict[str, int] = {}
        for node in indexed_model.nodes:
            if node.input and node.output:
                self._widths[node.output[0]] = self._get_width(node.output[0]) or self._infer_width(node)

    def _infer_width(self, node: NodeProto) -> int:
        """Return the size of the last axis of the output of `node`, or 0. ONNX infers none after a Scaler."""
        widths = list(map(self._get_width, node.input))
        if node.op_type == "Concat":
            return sum(widths) * (all(widths) and get_attribute(node, "axis") in (1, -1))
        if node.op_type == "Reshape" and (shape := self._weights.get(node.input[-1])) is not None:
            return max([0, *shape.reshape(-1)[-1:].tolist()])
        if node.op_type in _ARITHMETIC_OPS:
            return max(widths) * all(widths)
        return widths[0] if node.op_type in _SHAPE_PRESERVING_OPS else 0

    @np.errstate(all="ignore")
    def visit(self, node: NodeProto) -> None:
        """Add the values that `node` implies for its operands."""
        attributes = {attribute.name: decode_attribute(attribute) for attribute in node.attribute}
        downstream = self.columns[node.output[0]]
        if node.op_type in ("Concat", "FeatureVectorizer"):
            self._split_columns(node, downstream, attributes.get("axis", 1))
        elif columns := self._list_own_columns(node, attributes) or self._trace_columns(node, attributes, downstream):
            self._add_columns(node.input[0], columns.items())

    def _add_columns(self, name: str, columns: Iterable[tuple[int | None, FeatureValues]]) -> None:
        for index, values in columns:
            merged = self.columns[name].get(index, FeatureValues()).merge(values)
            self.columns[name][index] = merged._replace(thresholds=_limit_values(merged.thresholds))

    def _get_width(self, name: str) -> int:
        return self._widths.get(name) or (self._get_shape(name) or (0,))[-1]

    def _list_own_columns(self, node: NodeProto, attributes: Attributes) -> Columns:
        if node.op_type.startswith("TreeEnsemble"):
            return _list_tree_columns(attributes)
        if node.op_type == "LinearClassifier":
            return _list_linear_columns(attributes)
        if "support_vectors" in attributes:
            vector_count = attributes.get("n_supports") or sum(attributes["vectors_per_class"])
            return _list_matrix_columns(_get_array(attributes, "support_vectors").reshape(vector_count, -1))
        if node.op_type == "CDist" and node.input[1] in self._weights:
            return _list_matrix_columns(self._weights[node.input[1]])
        if node.op_type == "Binarizer":
            return {None: FeatureValues(thresholds=(attributes.get("threshold", 0.0),))}
        if node.op_type == "CastMap":
            return {None: FeatureValues(categories=tuple(range(min(attributes.get("max_map", 8), _MAX_VALUE_COUNT))))}
        keys = [key for name in _KEY_ATTRIBUTES for key in _get_array(attributes, name).tolist()]
        if "classes_strings" in attributes:
            keys += range(len(keys))
        return {None: FeatureValues(categories=tuple(keys))} if keys else {}

    def _trace_columns(self, node: NodeProto, attributes: Attributes, columns: Columns) -> Columns:
        """Return the columns of the first operand of `node`, whose output has `columns`."""
        op_type, constant = node.op_type, self._weights.get(node.input[-1]) if len(node.input) == 2 else None
        if op_type == "Scaler":
            scale, offset = _get_array(attributes, "scale"), _get_array(attributes, "offset")
            if not any(values.thresholds for values in columns.values()):
                columns = columns | {None: FeatureValues(thresholds=(-1.0, 0.0, 1.0))}
            return _apply_affine(columns, 1 / scale, offset)
        if op_type in _ARITHMETIC_OPS and constant is not None:
            operand = constant.astype(np.float64).reshape(-1)
            factor, shift = {"Add": (1, -operand), "Sub": (1, operand), "Mul": (1 / operand, 0), "Div": (operand, 0)}[
                op_type
            ]
            return _apply_affine(columns, np.array(factor), np.array(shift))
        if op_type == "Imputer":
            missing: Any = attributes.get("replaced_value_float", attributes.get("replaced_value_int64", 0))
            return columns | {None: columns.get(None, FeatureValues()).merge(FeatureValues(missing_values=(missing,)))}
        if op_type == "Tokenizer":
            return {None: _merge_columns(columns)._replace(is_text=True)}
        is_selection = op_type == "ArrayFeatureExtractor" or (op_type == "Gather" and attributes.get("axis") in (1, -1))
        if is_selection and constant is not None and columns:
            shared, width = columns.get(None, FeatureValues()), self._get_width(node.input[0])
            return {
                source + width * (source < 0): columns.get(index, FeatureValues()).merge(shared)
                for index, source in enumerate(constant.reshape(-1).tolist())
            }
        if op_type in _RESHAPING_OPS and columns and self._get_width(node.input[0]) != self._get_width(node.output[0]):
            return {None: _merge_columns(columns)}
        return columns if op_type in _ELEMENTWISE_OPS | _RESHAPING_OPS else {}

    def _split_columns(self, node: NodeProto, columns: Columns, axis: int) -> None:
        start, is_aligned = 0, axis in (1, -1)
        for name in node.input if columns else ():
            width = self._get_width(name)
            is_aligned &= width > 0
            indices = {None: None} | ({start + index: index for index in range(width)} if is_aligned else {})
            self._add_columns(name, ((new, columns[old]) for old, new in indices.items() if old in columns))
            start += width


def _merge_columns(columns: Columns) -> FeatureValues:
    merged = FeatureValues()
    for values in columns.values():
        merged = merged.merge(values)
        merged = merged._replace(thresholds=_limit_values(merged.thresholds))
    return merged


def _apply_affine(columns: Columns, factors: Array, shifts: Array) -> Columns:
    """Map the numbers of each of `columns` to `number * factor + shift`. Both arrays may be broadcast."""
    factors, shifts = np.broadcast_arrays(factors.reshape(-1), shifts.reshape(-1))
    if len(factors) > 1 and columns:
        shared = columns.get(None, FeatureValues())
        columns = {index: columns.get(index, FeatureValues()).merge(shared) for index in range(len(factors))}
    result: Columns = {}
    for index, values in columns.items():
        offset = (index or 0) % len(factors)
        numbers = np.array([*values.thresholds, *values.categories], np.float64) * factors[offset] + shifts[offset]
        result[index] = _make_numeric(numbers)._replace(accepts_nan=values.accepts_nan)
    return result
