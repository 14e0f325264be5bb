"""Tree ensembles: one random forest, written in the encoding of each operator."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.ml.attributes import (
    draw_class_count,
    draw_elements,
    draw_labels,
    draw_later_batches,
    draw_post_transform,
    draw_row_count,
    draw_weights,
)
from onnx_cases.generate.operand import Value
from onnx_cases.oracle.ops.forests import AGGREGATES, BRANCH_MODES, MEMBER_MODE
from onnx_cases.oracle.ops.predictions import POST_TRANSFORMS

_EQUAL_MODE = BRANCH_MODES.index("BRANCH_EQ")
_THRESHOLD_SETS = (
    (0, 1, 2, 3, 5),
    (-2.5, -1, 0, 0.1, 0.5, 1.7),
    (1, 2, 3, 15, 30, 31, 32, 33, 63, 64, 65),
    (-1, 0, 1, 2.5, 100, 2048),
)


@dataclass(eq=False)
class _TreeNode:
    """A branch, or a leaf if it has no `children`."""

    mode: int = 0
    feature: int = 0
    threshold: float = 0
    members: Sequence[float] = ()
    tracks_true: int = 0
    children: list[_TreeNode] = field(default_factory=list)
    """The true child, then the false child."""


class _Forest:
    """Draws `trees`, each a list of nodes that starts at its root, and an operand `x` that reaches their branches."""

    def __init__(self, n: Node, mode_count: int, threshold_dtype: DType) -> None:
        self._n, self._feature_count = n, n.pick(1, 2, 3, 6, 20)
        self._thresholds: list[float] = np.array(n.pick_from(_THRESHOLD_SETS), threshold_dtype).tolist()
        # Runtimes specialise a forest whose branches all have one mode.
        self._modes = n.pick([0], [n.draw_int(0, mode_count - 1)], range(mode_count), [0, _EQUAL_MODE, mode_count - 1])
        self._sharing_probability = n.pick(0, 0, 0, 0.3)
        # Converters share only true children, and list only integer members.
        self._is_typical = n.draw_bool(0.8)
        self.has_missing_tracks = n.draw_bool()
        tree_count = n.pick(1, 1, 1, 2, 2, 3, 5, 12, n.pick(3, 81, 200))
        sizes = (0, 1, 2, 3, 7, 20) if tree_count > 2 or n.draw_bool(0.9) else (150, 1500)
        self.trees = [self._draw_tree(n.pick_from(sizes[:5] if tree_count > 12 else sizes)) for _ in range(tree_count)]
        self.x = self._draw_operand()
        draw_later_batches(n, self.x)

    def _draw_tree(self, branch_count: int) -> list[_TreeNode]:
        n, nodes = self._n, [_TreeNode()]
        if branch_count and n.draw_bool(0.04):
            return self._draw_category_chain()
        leaves, is_chain = list(nodes), self._n.draw_bool(0.25) and branch_count < 200
        for _ in range(branch_count):
            node = leaves.pop(-1 if is_chain else n.draw_int(0, len(leaves) - 1))
            node.mode, node.threshold = n.pick_from(self._modes), n.pick_from(self._thresholds)
            node.feature = 0 if is_chain and self._sharing_probability else n.draw_int(0, self._feature_count - 1)
            if node.mode == MEMBER_MODE:
                node.members = n.draw_subset([t for t in self._thresholds if t.is_integer() or not self._is_typical])
            node.tracks_true = n.pick(0, 1) * self.has_missing_tracks
            # A shared child is still a leaf here, so sharing cannot create a cycle.
            shared = [n.pick_from(leaves)] if leaves and n.draw_bool(self._sharing_probability) else []
            new_nodes = [_TreeNode() for _ in range(2 - len(shared))]
            node.children = [*shared, *new_nodes][:: 1 if self._is_typical else n.pick(1, -1)]
            leaves += new_nodes
            nodes += new_nodes
        return [nodes[0], *(n.permute(nodes[1:]) if n.draw_bool(0.3) else nodes[1:])]

    def _draw_category_chain(self) -> list[_TreeNode]:
        """Draw the encoding of a set as equality tests of one feature, whose true child is shared."""
        n, member, other = self._n, _TreeNode(), _TreeNode()
        feature, nodes = n.draw_int(0, self._feature_count - 1), [other, member]
        for threshold in n.draw_subset(self._thresholds, 2):
            nodes.insert(0, _TreeNode(_EQUAL_MODE, feature, threshold, children=[member, nodes[0]]))
        return nodes

    def _draw_operand(self) -> Value:
        n, thresholds = self._n, np.array(self._thresholds)
        options = [thresholds, thresholds, thresholds + 1, thresholds - 1]
        if n.is_float:
            exact = thresholds.astype(n.dtype)
            options += [np.nextafter(exact, n.dtype.type(n.pick(-np.inf, np.inf)))] * n.draw_bool()
            options += [np.array([np.nan] * 3 + [np.inf, -np.inf, -0.0])] * n.draw_bool(0.4)
        return draw_elements(n, np.concatenate(options).astype(n.dtype), (draw_row_count(n), self._feature_count))


def _draw_leaf_weights(n: Node, count: int, tree_count: int, is_probability: bool) -> list[float]:
    weights = draw_weights(n, count, 1 / tree_count if is_probability else n.pick(1, 1, 4, 100))
    return list(map(abs, weights)) if is_probability else weights


@generates("ai.onnx.ml.TreeEnsemble", cases=400)
def tree_ensemble(n: Node) -> Sequence[Value]:
    forest = _Forest(n, len(BRANCH_MODES), n.dtype)
    # A tree of one leaf is a branch whose children are both that leaf.
    roots = [tree[0] if tree[0].children else _TreeNode(children=tree * 2) for tree in forest.trees]
    nodes = list(dict.fromkeys(node for root, tree in zip(roots, forest.trees, strict=True) for node in (root, *tree)))
    nodes = n.permute(nodes) if n.draw_bool(0.4) else nodes
    branches, leaves = [node for node in nodes if node.children], [node for node in nodes if not node.children]
    indices = {node: index for group in (branches, leaves) for index, node in enumerate(group)}
    members = [value for node in branches if node.members for value in (*node.members, np.nan)]
    target_count = n.pick(1, 1, 1, 2, 3, 9)
    post_transform = draw_post_transform(n, target_count)
    children: dict[str, Any] = {}
    for side, name in enumerate(("true", "false")):
        children[f"nodes_{name}nodeids"] = [indices[node.children[side]] for node in branches]
        children[f"nodes_{name}leafs"] = [int(not node.children[side].children) for node in branches]
    return n(
        forest.x, tree_roots=[indices[root] for root in roots], n_targets=target_count,
        aggregate_function=n.draw_optional(n.draw_int(0, 3)),
        post_transform=post_transform and POST_TRANSFORMS.index(post_transform),
        nodes_modes=np.array([node.mode for node in branches], np.uint8),
        nodes_featureids=[node.feature for node in branches],
        nodes_splits=np.array([node.threshold for node in branches], n.dtype),
        nodes_missing_value_tracks_true=[node.tracks_true for node in branches] if forest.has_missing_tracks else None,
        nodes_hitrates=n.draw_optional(np.ones(len(branches), np.float32), 0.1),
        membership_values=np.array(members, n.dtype) if members else None,
        leaf_targetids=[n.draw_int(0, target_count - 1) for _ in leaves],
        leaf_weights=np.array(_draw_leaf_weights(n, len(leaves), len(roots), post_transform == "PROBIT"), n.dtype),
        **children,
    )  # fmt: skip


def _draw_node_lists(
    n: Node, prefix: str, targets: Sequence[int], base_value_count: int, is_probability: bool
) -> tuple[Value, dict[str, Any]]:
    """Draw the operand and the attributes of a regressor or classifier, whose leaves vote for `targets`."""
    uses_tensors = n.version >= 3 and n.dtype == dtypes.FLOAT64 and n.draw_bool()
    forest = _Forest(n, MEMBER_MODE, dtypes.FLOAT64 if uses_tensors else dtypes.FLOAT32)
    ids = {node: (tree_id, index) for tree_id, tree in enumerate(forest.trees) for index, node in enumerate(tree)}
    is_dense = n.draw_bool(0.6)
    votes = [
        (*ids[node], target)
        for node in ids
        if not node.children
        for target in (targets if is_dense else n.draw_subset(targets))
    ]
    votes = n.permute(votes) if n.draw_bool(0.15) else votes
    attributes: dict[str, Any] = {
        "nodes_treeids": [tree_id for tree_id, _ in ids.values()],
        "nodes_nodeids": [node_id for _, node_id in ids.values()],
        "nodes_modes": [BRANCH_MODES[node.mode] if node.children else "LEAF" for node in ids],
        "nodes_featureids": [node.feature for node in ids],
        "nodes_truenodeids": [ids[node.children[0]][1] if node.children else 0 for node in ids],
        "nodes_falsenodeids": [ids[node.children[1]][1] if node.children else 0 for node in ids],
        "nodes_missing_value_tracks_true": [node.tracks_true for node in ids] if forest.has_missing_tracks else None,
        **{f"{prefix}_{name}": [vote[i] for vote in votes] for i, name in enumerate(("treeids", "nodeids", "ids"))},
    }
    float_lists = {
        "nodes_values": [float(node.threshold) for node in ids],
        "nodes_hitrates": [1.0] * len(ids) * n.draw_bool(0.2),
        "base_values": draw_weights(n, base_value_count * n.draw_bool(0.4), 0.1 if is_probability else 2),
        f"{prefix}_weights": _draw_leaf_weights(n, len(votes), len(forest.trees), is_probability),
    }
    for name, floats in float_lists.items():
        if floats:
            attributes |= {f"{name}_as_tensor": np.array(floats)} if uses_tensors else {name: floats}
    return forest.x, attributes


@generates("ai.onnx.ml.TreeEnsembleRegressor", cases=250)
def tree_ensemble_regressor(n: Node) -> Sequence[Value]:
    target_count = n.pick(1, 1, 1, 2, 3, 9)
    post_transform = draw_post_transform(n, target_count)
    x, attributes = _draw_node_lists(n, "target", range(target_count), target_count, post_transform == "PROBIT")
    aggregate = n.draw_optional(n.pick_from(AGGREGATES), 0.7)
    return n(x, n_targets=target_count, aggregate_function=aggregate, post_transform=post_transform, **attributes)


@generates("ai.onnx.ml.TreeEnsembleClassifier", cases=300)
def tree_ensemble_classifier(n: Node) -> Sequence[Value]:
    """A binary classifier has votes for the first class only, the second only, or both."""
    class_count, post_transform = draw_class_count(n), draw_post_transform(n)
    classes = n.pick([0], [0], [0], [1], [0, 1], [0, 1]) if class_count == 2 else list(range(class_count))
    base_value_count = n.pick(1, 1, 1, 2) if classes == [0] else class_count
    x, attributes = _draw_node_lists(
        n, "class", classes, base_value_count, post_transform == "PROBIT" or n.draw_bool(0.4)
    )
    labels = draw_labels(n, class_count, "classlabels_int64s")
    return n(x, post_transform=post_transform, outputs=2, **attributes, **labels)
