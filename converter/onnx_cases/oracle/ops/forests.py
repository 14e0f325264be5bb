"""Evaluation of decision trees on interval features, for every encoding of a tree ensemble."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.accumulation import average_over_axes, sum_over_axes
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops.reduction import reduce_extremum

BRANCH_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""Both are in the order of TreeEnsemble's enumerations."""
_RELATIONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
MEMBER_MODE = len(_RELATIONS)


class Votes(NamedTuple):
    """Parallel arrays: each vote's leaf adds its weight to its target."""

    leaves: Array
    targets: Array
    weights: Array


class Aggregate(NamedTuple):
    """The scores of each row and target, and whether any tree voted for that target."""

    scores: FloatInterval
    has_vote: Array


@dataclass
class Forest:
    """Trees as arrays with an entry for each branch. In `roots` and `children`, `~i` denotes leaf `i`."""

    roots: Array
    children: Array
    """The false children, then the true children."""
    feature_ids: Array
    modes: Array
    thresholds: Array
    missing_branches: Array
    votes: Votes
    members: Array = field(default_factory=lambda: np.zeros(0, np.complex128))
    """A branch and one of its member values, as the two parts of a complex number."""

    def aggregate_votes(self, x: FloatInterval, target_count: int, function: str, dtype: DType) -> Aggregate:
        """Combine the trees' votes for the rows of `x` by `function`, with the rounding error of `dtype`."""
        if function not in AGGREGATES:
            raise UndefinedBehaviorError(f"{function!r} is not an aggregate_function")
        if (self.feature_ids < 0).any() or (self.votes.targets < 0).any() or self.votes.targets.max() >= target_count:
            raise UndefinedBehaviorError("a feature id or a target id is out of range")
        shape = (x.shape[0], len(self.roots), target_count)
        check_size(shape, dtype)
        paths, leaves = self._find_leaves(x.with_arrays(x.value))
        order = np.argsort(paths)
        weights, counts = self._sum_votes(leaves[order], target_count, function)
        terms = FloatInterval(dtype, weights.reshape(shape), tracks_bounds=x.tracks_bounds)
        min_counts = max_counts = counts
        if x.tracks_bounds and x.get_uncertainty_flags() is not None:
            paths, leaves = self._find_leaves(x)
            other_weights, other_counts = self._sum_votes(leaves, target_count, function)
            low, high, min_counts, max_counts = weights.copy(), weights.copy(), counts.copy(), counts.copy()
            for extremum, bounds, count_bounds in (np.minimum, low, min_counts), (np.maximum, high, max_counts):
                extremum.at(bounds, paths, other_weights)
                extremum.at(count_bounds, paths, other_counts)
            terms = terms.with_arrays(terms.value, low.reshape(shape), high.reshape(shape))
        if dtype.itemsize < self.votes.weights.itemsize:
            terms = terms.add_roundoff()
        is_voting = min_counts.reshape(shape) > 0
        has_vote = is_voting.any(1)
        if function in ("MIN", "MAX"):
            extrema = reduce_extremum(terms, (1,), is_max=function == "MAX")[:, 0]
            return Aggregate(extrema.replace_where(~has_vote, terms.make_constant(0).mark_undefined(True)), has_vote)
        if max_counts.max(initial=0) > 1:
            # Several votes of one leaf for one target are separate terms of the sum.
            error = len(self.roots) * max_counts.max() * np.abs(self.votes.weights).max() * terms.precision.roundoff
            terms = terms.widen_absolute((max_counts * (max_counts > 1) * error).reshape(shape))
        if function == "SUM":
            return Aggregate(sum_over_axes(terms, [1])[:, 0], has_vote)
        # The divisor may count all the trees, or only those that vote for the target.
        return Aggregate(average_over_axes(terms, [1])[:, 0].mark_undefined(~is_voting.all(1)), has_vote)

    def _find_leaves(self, x: FloatInterval) -> tuple[Array, Array]:
        """Return pairs of a path, which is `row * tree_count + tree`, and a leaf that it can reach."""
        nodes = np.tile(self.roots, x.shape[0])
        paths = np.arange(len(nodes))
        found_paths, found_leaves = [], []
        for _ in range(len(self.modes) + 1):
            check_deadline()
            is_leaf = nodes < 0
            found_paths.append(paths[is_leaf])
            found_leaves.append(~nodes[is_leaf])
            paths, nodes = paths[~is_leaf], nodes[~is_leaf]
            if not len(nodes):
                return np.concatenate(found_paths), np.concatenate(found_leaves)
            feature = x[paths // len(self.roots), self.feature_ids[nodes]]
            branches = self._take_branches(nodes, feature.value)
            is_uncertain = self._find_uncertain_branches(nodes, feature)
            other_children = self.children[1 - branches[is_uncertain], nodes[is_uncertain]]
            nodes = self.children[branches, nodes]
            if is_uncertain.any():
                # Branches can share a child, so duplicates would otherwise multiply.
                pairs = np.stack([np.r_[paths, paths[is_uncertain]], np.r_[nodes, other_children]])
                paths, nodes = np.unique(pairs, axis=1)
        raise UndefinedBehaviorError("a tree has a cycle")

    def _take_branches(self, nodes: Array, values: Array) -> Array:
        comparisons = [relation(values, self.thresholds[nodes]) for relation in _RELATIONS]
        is_member = np.isin(nodes + 1j * values, self.members) if len(self.members) else False
        is_true = np.choose(self.modes[nodes], [*comparisons, is_member])
        return np.where(np.isnan(values), self.missing_branches[nodes], is_true).astype(np.intp)

    def _find_uncertain_branches(self, nodes: Array, feature: FloatInterval) -> Array:
        is_uncertain = np.zeros(len(nodes), np.bool_)
        if not feature.is_point:
            thresholds = self.thresholds[nodes]
            is_near = (feature.low <= thresholds) & (thresholds <= feature.high) | (self.modes[nodes] == MEMBER_MODE)
            is_uncertain = is_near & (feature.low < feature.high)
        return is_uncertain if feature.undefined_flags is None else is_uncertain | (feature.undefined_flags != 0)

    def _sum_votes(self, leaves: Array, target_count: int, function: str) -> tuple[Array, Array]:
        """Return the combined weight and the number of the votes of each of `leaves` for each target."""
        combine, identity = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(function, (np.add, 0.0))
        unique_leaves, leaf_indices = np.unique(leaves, return_inverse=True)
        is_reached = np.isin(self.votes.leaves, unique_leaves)
        cells = np.searchsorted(unique_leaves, self.votes.leaves[is_reached]), self.votes.targets[is_reached]
        weights = np.full((len(unique_leaves), target_count), identity)
        counts = np.zeros(weights.shape, np.int32)
        combine.at(weights, cells, self.votes.weights[is_reached].astype(np.float64))
        np.add.at(counts, cells, 1)
        return weights[leaf_indices], counts[leaf_indices]
