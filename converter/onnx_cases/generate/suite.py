"""The case order and the rejection sampling of both generated suites."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import Case, LazyCase
from onnx_cases.dtypes import Array
from onnx_cases.errors import UnconvertibleError
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Sampler, SampleRejectedError
from onnx_cases.generate.values import DISTRIBUTIONS, WELL_CONDITIONED
from onnx_cases.limits import DEFAULT_LIMITS
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.oracle.errors import SizeLimitError
from onnx_cases.oracle.expected_outputs import compute_informative_fraction

_MAX_ATTEMPTS = 2000
_MAX_DISTRIBUTION_ATTEMPTS = 50
_MAX_LARGE_ATTEMPTS = 6
_LARGE_FRACTION = 0.008
_MIN_SPECIFIED_FRACTION = 0.6
# Each family's first case is ordered earlier by this factor, so a short prefix has broad coverage.
_FIRST_CASE_FACTOR = 20
# The order is computed a block at a time. Each task strides over all blocks, so 8 MB are cached.
_BLOCK_SIZE = 1 << 16
_CACHED_BLOCKS = 16


class CaseFamily(NamedTuple):
    """A numbered series of cases, such as those of one operator, version and type."""

    name: str
    weight: float
    """Its number of cases in the default suite."""
    has_priority: bool
    """Whether its first case is ordered at the start of the suite."""
    build: Callable[[GraphGenerator], Sequence[Value]]
    """Adds the nodes, and returns the graph's outputs."""
    opsets: Sequence[int]
    operator: str = ""
    dtype: str = ""
    """`operator` and `dtype` describe a single node. Both are empty for a graph of several nodes.
    """
    populate: Callable[[CaseFamily, str, Case], None] | None = None
    """Generates a case from the family and a seed, instead of the default rejection sampling."""


@dataclass
class _LazySequence[T](Sequence[T]):
    get_item: Callable[[int], T]
    indices: range

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(selected := self.indices[index], range):
            return _LazySequence(self.get_item, selected)
        return self.get_item(selected)


def list_entries(
    families: Sequence[CaseFamily], case_count: int | None, seed: int, id_prefix: str, source: str, suite: str
) -> Sequence[LazyCase]:
    """Return the first `case_count` cases of `families` for `seed`, as a lazy sequence.

    A family's cases are spaced evenly in time from 0 on, and the suite is sorted by time, so that
    every prefix is as broad as possible. Without `case_count`, it ends at time 1. `key` is the
    prefix of the case ids. `source` and `suite` are fields of each entry.
    """
    weights = np.array([family.weight for family in families], np.float64)
    first_times = np.where([t.has_priority for t in families], 0, 1 / _FIRST_CASE_FACTOR / np.maximum(weights, 1))
    length = int(np.ceil(weights).sum()) if case_count is None else case_count

    @functools.lru_cache(_CACHED_BLOCKS)
    def sort_block(block_index: int) -> Array:
        """Return the family index and the number of each case in block `block_index`."""
        start = block_index * _BLOCK_SIZE
        size = min(_BLOCK_SIZE, length - start)
        # By time t, there are t * sum(weights) cases, plus or minus one for each family.
        starts = (max(start - len(families), 0) / weights.sum() * weights).astype(np.int64)
        stops = ((start + size + len(families)) / weights.sum() * weights).astype(np.int64) + 2
        indices = np.repeat(np.arange(len(families)), stops - starts)
        numbers = np.concatenate(list(map(np.arange, starts, stops, strict=True)))
        times = np.where(numbers, numbers / weights[indices], first_times[indices])
        order = np.argsort(times, kind="stable")[start - starts.sum() :][:size]
        return np.stack([indices[order], numbers[order]], axis=1, dtype=np.int32)

    def make_entry(index: int) -> LazyCase:
        family_index, number = sort_block(index // _BLOCK_SIZE)[index % _BLOCK_SIZE].tolist()
        family = families[family_index]
        name = f"{family.name} #{number}"
        populate = functools.partial(family.populate or _populate_case, family, f"{seed} {name}")
        return LazyCase(name, populate, f"{id_prefix}::{name}", source, suite, family.operator, family.dtype)

    return _LazySequence(make_entry, range(length))


def is_informative(g: GraphGenerator, case: Case) -> bool:
    """Return whether the expected outputs of `case`, which `g` has built, exclude most incorrect results."""
    specified_fraction = sum(map(compute_informative_fraction, case.outputs)) / len(case.outputs)
    return specified_fraction >= _MIN_SPECIFIED_FRACTION or g.allow_unspecified


def _populate_case(family: CaseFamily, seed: str, case: Case) -> None:
    sampler = Sampler(Random(seed))
    distribution = sampler.pick_from(DISTRIBUTIONS)
    is_large = sampler.draw_bool(_LARGE_FRACTION)
    is_graph = not family.dtype
    for attempt in range(_MAX_ATTEMPTS):
        g = GraphGenerator(sampler.random, sampler.pick_from(family.opsets), distribution, is_large, is_graph)
        try:
            # The data must not depend on the user's limits.
            with np.errstate(all="ignore"), limit_oracle(DEFAULT_LIMITS):
                g.finalize_case(family.build(g), case, min(family.opsets))
        except SampleRejectedError, SizeLimitError:
            is_large &= attempt < _MAX_LARGE_ATTEMPTS
            distribution = distribution if attempt < _MAX_DISTRIBUTION_ATTEMPTS else sampler.pick_from(WELL_CONDITIONED)
            continue
        if is_informative(g, case):
            first_tensor = next(iter(case.inputs.values()), case.outputs[0])
            case.dtype = family.dtype or dtypes.get_name(first_tensor.dtype)
            return
        if attempt >= 2:
            distribution, is_large = sampler.pick_from(WELL_CONDITIONED), False
    raise UnconvertibleError("no valid case with defined outputs could be drawn")
