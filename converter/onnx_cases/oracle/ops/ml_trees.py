"""The tree ensembles of ai.onnx.ml."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict, Unpack

import numpy as np
from onnx import TensorProto, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import ML_DOMAIN
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops import predictions
from onnx_cases.oracle.ops.forests import AGGREGATES, BRANCH_MODES, MEMBER_MODE, Aggregate, Forest, Votes
from onnx_cases.oracle.registry import Ints, op


@op("TreeEnsemble", domain=ML_DOMAIN)
def tree_ensemble(
    x: FloatInterval, *, aggregate_function: int, leaf_targetids: Ints, leaf_weights: TensorProto,
    membership_values: TensorProto | None = None, n_targets: int = 0, nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints, nodes_featureids: Ints, nodes_hitrates: TensorProto | None = None,
    nodes_missing_value_tracks_true: Ints | None = None, nodes_modes: TensorProto,
    nodes_splits: TensorProto, nodes_trueleafs: Ints, nodes_truenodeids: Ints, post_transform: int,
    tree_roots: Ints,
) -> FloatInterval:  # fmt: skip
    modes, child_ids = numpy_helper.to_array(nodes_modes), np.array([nodes_falsenodeids, nodes_truenodeids])
    is_leaf = np.array([nodes_falseleafs, nodes_trueleafs], np.bool_)
    if x.rank != 2 or min(child_ids.min(), *tree_roots) < 0 or (child_ids[is_leaf] >= len(leaf_targetids)).any():
        raise UndefinedBehaviorError("the input is not a matrix, or a node id is out of range")
    forest = Forest(
        np.array(tree_roots), np.where(is_leaf, ~child_ids, child_ids), np.array(nodes_featureids), modes,
        numpy_helper.to_array(nodes_splits), np.array(nodes_missing_value_tracks_true or [0] * len(modes), np.bool_),
        Votes(np.arange(len(leaf_targetids)), np.array(leaf_targetids), numpy_helper.to_array(leaf_weights)),
        _encode_members(modes, membership_values),
    )  # fmt: skip
    target_count = n_targets or max(leaf_targetids) + 1
    scores = forest.aggregate_votes(x, target_count, AGGREGATES[aggregate_function], x.dtype).scores
    return predictions.apply_post_transform(scores, predictions.POST_TRANSFORMS[post_transform])


def _encode_members(modes: Array, membership_values: TensorProto | None) -> Array:
    values = np.zeros(0) if membership_values is None else numpy_helper.to_array(membership_values).astype(np.float64)
    is_end = np.isnan(values)
    node_ids = np.flatnonzero(modes == MEMBER_MODE)[np.cumsum(is_end)[~is_end]]
    return np.asarray(node_ids + 1j * values[~is_end])


class NodeAttributes(TypedDict):
    """The attributes that TreeEnsembleRegressor and TreeEnsembleClassifier share."""

    nodes_treeids: Ints
    nodes_nodeids: Ints
    nodes_featureids: Ints
    nodes_modes: list[str]
    nodes_truenodeids: Ints
    nodes_falsenodeids: Ints
    nodes_values: NotRequired[list[float]]
    nodes_values_as_tensor: NotRequired[TensorProto]
    nodes_missing_value_tracks_true: NotRequired[Ints]
    nodes_hitrates: NotRequired[list[float]]
    nodes_hitrates_as_tensor: NotRequired[TensorProto]
    base_values: NotRequired[list[float]]
    base_values_as_tensor: NotRequired[TensorProto]


def _get_floats(floats: Sequence[float] | None, tensor: TensorProto | None) -> Array:
    return np.array(floats or [], np.float32) if tensor is None else numpy_helper.to_array(tensor).reshape(-1)


def _build_forest(nodes: NodeAttributes, tree_ids: Ints, node_ids: Ints, targets: Ints, weights: Array) -> Forest:
    """Build the forest of `nodes`. The other parameters are parallel lists that describe the votes."""
    node_trees = np.array(nodes["nodes_treeids"])
    # A complex number sorts by its real part first, so it serves as a (tree, node) key.
    keys = node_trees + 1j * np.array(nodes["nodes_nodeids"])
    order = np.argsort(keys)

    def find_indices(query_keys: Array) -> Array:
        indices = order[np.searchsorted(keys, query_keys, sorter=order).clip(0, len(keys) - 1)]
        if (keys[indices] != query_keys).any():
            raise UndefinedBehaviorError("an attribute refers to a node that its tree lacks")
        return np.asarray(indices)

    mode_ids = {name: index for index, name in enumerate(BRANCH_MODES[:MEMBER_MODE])} | {"LEAF": -1}
    modes = np.array([mode_ids[name] for name in nodes["nodes_modes"]])
    is_branch = modes >= 0
    references = np.where(is_branch, np.arange(len(keys)), ~np.arange(len(keys)))
    children = np.zeros((2, len(keys)), np.int64)
    child_keys = node_trees + 1j * np.array([nodes["nodes_falsenodeids"], nodes["nodes_truenodeids"]])
    child_indices = find_indices(child_keys[:, is_branch])
    children[:, is_branch] = references[child_indices]
    first_indices = np.unique(node_trees, return_index=True)[1]
    if np.isin(first_indices, child_indices).any():
        raise OracleUnsupportedError("the first node of a tree is not its root")
    return Forest(
        references[first_indices], children, np.array(nodes["nodes_featureids"]) * is_branch, modes,
        _get_floats(nodes.get("nodes_values"), nodes.get("nodes_values_as_tensor")),
        np.array(nodes.get("nodes_missing_value_tracks_true") or [0] * len(keys), np.bool_),
        Votes(find_indices(np.array(tree_ids) + 1j * np.array(node_ids)), np.array(targets), weights),
    )  # fmt: skip


def _aggregate_trees(forest: Forest, x: IntervalTensor, target_count: int, function: str) -> Aggregate:
    """A float feature is compared exactly. An integer may first be rounded to float32."""
    features = x if isinstance(x, FloatInterval) else predictions.convert_to_float32(x)
    return forest.aggregate_votes(predictions.reshape_to_rows(features), target_count, function, dtypes.FLOAT32)


def _add_base_values(scores: FloatInterval, base_values: Array, tree_count: int) -> FloatInterval:
    if not len(base_values):
        return scores
    if len(base_values) != scores.shape[1]:
        raise OracleUnsupportedError(f"there are {len(base_values)} base_values for {scores.shape[1]} scores")
    # The accumulator may start at the base value, which then adds to the error of every addition.
    return (scores + base_values).widen_absolute(np.abs(base_values) * tree_count * scores.precision.roundoff)


@op("TreeEnsembleRegressor", domain=ML_DOMAIN)
def tree_ensemble_regressor(
    x: IntervalTensor, *, aggregate_function: str, n_targets: int = 0, post_transform: str, target_ids: Ints,
    target_nodeids: Ints, target_treeids: Ints, target_weights: Sequence[float] = (),
    target_weights_as_tensor: TensorProto | None = None, **nodes: Unpack[NodeAttributes],
) -> FloatInterval:  # fmt: skip
    weights = _get_floats(target_weights, target_weights_as_tensor)
    forest = _build_forest(nodes, target_treeids, target_nodeids, target_ids, weights)
    scores = _aggregate_trees(forest, x, n_targets or max(target_ids) + 1, aggregate_function).scores
    base_values = _get_floats(nodes.get("base_values"), nodes.get("base_values_as_tensor"))
    return predictions.apply_post_transform(_add_base_values(scores, base_values, len(forest.roots)), post_transform)


@op("TreeEnsembleClassifier", domain=ML_DOMAIN)
def tree_ensemble_classifier(
    x: IntervalTensor, *, class_ids: Ints, class_nodeids: Ints, class_treeids: Ints,
    class_weights: Sequence[float] = (), class_weights_as_tensor: TensorProto | None = None,
    classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = (), post_transform: str,
    **nodes: Unpack[NodeAttributes],
) -> tuple[IntervalTensor, FloatInterval]:  # fmt: skip
    labels = predictions.make_labels(classlabels_int64s, classlabels_strings)
    weights = _get_floats(class_weights, class_weights_as_tensor)
    forest = _build_forest(nodes, class_treeids, class_nodeids, class_ids, weights)
    sums, has_vote = _aggregate_trees(forest, x, len(labels), "SUM")
    base_values, tree_count = (
        _get_floats(nodes.get("base_values"), nodes.get("base_values_as_tensor")),
        len(forest.roots),
    )
    if len(labels) != 2 or len(set(class_ids)) > 1:
        scores = _add_base_values(sums, base_values, tree_count)
        label, transformed = predictions.classify_scores(labels, scores, post_transform)
        if not (len(base_values) or has_vote.all()):
            # A class without a vote may have the score 0, or be no candidate for the label.
            voted_scores = scores.replace_where(~has_vote, scores.make_constant(-np.inf))
            label = label.extend_bounds(predictions.select_labels(labels, voted_scores))
        return label, transformed
    # With two labels and votes for one class, converters encode the score of the second label.
    score = _add_base_values(sums[:, class_ids[:1]], base_values[-1:], tree_count)
    is_probability = post_transform != "LOGISTIC" and weights.min() >= 0
    scores = predictions.join_columns(1 - score if is_probability else -score, score)
    transformed = predictions.transform_binary_scores(scores, post_transform)
    label = predictions.select_labels(labels, scores, transformed)
    if class_ids[0] == 0 and len(base_values) < 2:
        return label, transformed
    # No converter writes these forms, so the literal interpretation is equally valid.
    literal_scores = _add_base_values(sums, np.resize(base_values, 2 * bool(len(base_values))), tree_count)
    literal_label, literal_transformed = predictions.classify_scores(labels, literal_scores, post_transform)
    transformed = transformed.extend_bounds(literal_transformed).mark_undefined(len(base_values) == 1)
    return label.extend_bounds(literal_label).mark_undefined(len(base_values) == 1), transformed
