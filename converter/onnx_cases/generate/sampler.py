"""Random sampling that is biased toward the edge cases where runtimes have bugs.

Only `random()` and `randbytes()` of Python's generator are used, and only arithmetic that IEEE 754
defines, so a seed gives the same bytes on every machine and with every version of numpy.
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from random import Random

from onnx_cases.dtypes import Shape

_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7)
_SMALL_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_VECTOR_WIDTH_SIZES = (7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65)
_LARGE_SIZES = (96, 127, 128, 129, 255, 256, 257, 384, 513, 1000, 1025, 4099)
_MAX_ELEMENTS = 600
_MAX_LARGE_ELEMENTS = 70_000


class Condition(Enum):
    """A property that few cases have. A sampler that enables it draws it often."""

    EMPTY_TENSOR = auto()
    UNIT_DIMENSIONS = auto()
    EQUAL_DIMENSIONS = auto()
    EXTREME_RANK = auto()
    DYNAMIC_DIMENSIONS = auto()
    SINGLE_AXIS = auto()
    NEGATIVE_AXES = auto()
    FLAGS_SET = auto()
    OPTIONALS_OMITTED = auto()
    OPTIONALS_EXPLICIT = auto()
    EXPOSED_INTERMEDIATES = auto()
    NESTED_GRAPH = auto()


class SampleRejectedError(Exception):
    """The sample is invalid or uninformative, and must be drawn again."""


def require(condition: object) -> None:
    """Raise SampleRejectedError unless `condition` is true."""
    if not condition:
        raise SampleRejectedError


class RecordedRandom(Random):
    """Replays `choices` as the results of `random`, and extends them from `source` when they run out.

    `shape_overrides` replaces drawn shapes by their index. The bytes of an array depend only on its index and on
    `array_seed`, so that another shape does not change the other arrays.
    """

    def __init__(
        self,
        source: Random,
        array_seed: float,
        choices: Sequence[float] = (),
        shape_overrides: Mapping[int, Shape] = {},
    ) -> None:
        super().__init__(0)
        self.array_seed, self.recorded_choices = array_seed, list(choices)
        self.shapes: list[Shape] = []
        self._source, self._shape_overrides = source, shape_overrides
        self._choice_count = self._array_count = 0

    def random(self) -> float:
        self._choice_count += 1
        if self._choice_count > len(self.recorded_choices):
            self.recorded_choices.append(self._source.random())
        return self.recorded_choices[self._choice_count - 1]

    def randbytes(self, n: int) -> bytes:
        self._array_count += 1
        return Random(f"{self.array_seed} {self._array_count}").randbytes(n)

    def replace_shape(self, shape: Shape) -> Shape:
        """Record the drawn `shape`, and return it or its override."""
        self.shapes.append(shape)
        return self._shape_overrides.get(len(self.shapes) - 1, shape)


class Sampler:
    """Draws numbers, choices and shapes from the generator `random`."""

    def __init__(self, random: Random, is_large: bool = False) -> None:
        self.random = random
        self.is_large = is_large
        """Whether tensors are large enough to exercise blocked and multithreaded kernels."""
        self.conditions: Sequence[Condition] = ()
        """The enabled conditions."""

    def draw_bool(self, probability: float = 0.5) -> bool:
        """Return True with `probability`."""
        return self.random.random() < probability

    def draw_condition(self, condition: Condition, probability: float = 0.6) -> bool:
        """Return True with `probability` if `condition` is enabled. Otherwise nothing is drawn."""
        return condition in self.conditions and self.draw_bool(probability)

    def draw_int(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high` inclusive."""
        require(low <= high)
        return low + int(self.random.random() * (high - low + 1))

    def pick_from[T](self, options: Sequence[T]) -> T:
        """Return a random element of `options`. Rejects the sample if there is none."""
        require(options)
        return options[int(self.random.random() * len(options))]

    def pick[T](self, *options: T) -> T:
        """Return one of `options` at random. Repeat an option to make it more likely."""
        return options[int(self.random.random() * len(options))]

    def draw_optional[T](self, value: T, probability: float = 0.5) -> T | None:
        """Return `value` with `probability`, otherwise None, which omits an input or attribute."""
        if probability < 1 and self.draw_condition(Condition.OPTIONALS_OMITTED):
            return None
        if probability > 0 and self.draw_condition(Condition.OPTIONALS_EXPLICIT, 0.8):
            return value
        return value if self.random.random() < probability else None

    def draw_flag(self) -> int | None:
        """Draw a Boolean attribute: 0, 1, or None for its default."""
        return 1 if self.draw_condition(Condition.FLAGS_SET, 0.5) else self.pick(None, 0, 1)

    def permute[T](self, items: Sequence[T]) -> list[T]:
        """Return a random permutation of `items`."""
        return sorted(items, key=lambda _: self.random.random())

    def draw_subset[T](self, items: Sequence[T], min_count: int = 1) -> list[T]:
        """Draw at least `min_count` of `items` without replacement, usually in their order."""
        indices = self.permute(range(len(items)))[: self.draw_int(min_count, len(items))]
        if self.draw_condition(Condition.SINGLE_AXIS, 0.9):
            del indices[max(min_count, 1) :]
        return [items[i] for i in (sorted(indices) if self.draw_bool(0.7) else indices)]

    def draw_divisor(self, number: int) -> int:
        """Draw a divisor of `number`."""
        return self.pick_from([n for n in range(1, number + 1) if number % n == 0] or [1, 2])

    def draw_size(self) -> int:
        """Draw a positive dimension size."""
        if self.draw_condition(Condition.UNIT_DIMENSIONS):
            return 1
        if self.is_large and self.draw_bool(0.4):
            return self.pick_from(_LARGE_SIZES[:8])
        return self.pick_from(_VECTOR_WIDTH_SIZES if self.is_large or self.draw_bool(0.15) else _SMALL_SIZES)

    def draw_shape(self, min_rank: int = 0, max_rank: int = 7, allow_empty: bool = True) -> Shape:
        """Draw a shape of `min_rank` to `max_rank`. With `allow_empty`, 5% have no elements."""
        rank = self.pick_from([n for n in _RANKS if min_rank <= n <= max_rank])
        if self.draw_condition(Condition.EXTREME_RANK, 0.9):
            rank = self.pick(min_rank, min_rank, max_rank)
        sizes = [self.draw_size() for _ in range(rank)]
        if self.draw_condition(Condition.EQUAL_DIMENSIONS, 0.9):
            sizes = [self.pick(2, 3) if rank < 6 else 2] * rank
        if self.is_large and rank:
            sizes[self.draw_int(0, rank - 1)] = self.pick_from(_LARGE_SIZES)
        elif rank and self.draw_bool(0.15):
            sizes[-1] = self.pick_from(_VECTOR_WIDTH_SIZES)
        while math.prod(sizes) > (_MAX_LARGE_ELEMENTS if self.is_large else _MAX_ELEMENTS):
            axis = self.draw_int(0, rank - 1)
            sizes[axis] = -(-sizes[axis] // 3)
        if allow_empty and rank and self.draw_bool(0.05):
            sizes[self.draw_int(0, rank - 1)] = 0
        if allow_empty and rank and self.draw_condition(Condition.EMPTY_TENSOR, 0.9):
            sizes[self.draw_int(0, rank - 1)] = 0
        return self.make_variable(tuple(sizes), allow_empty)

    def make_variable(self, shape: Shape, allow_empty: bool) -> Shape:
        """Return `shape`, or another of its rank if this builds a later input set of a sequence."""
        if isinstance(self.random, RecordedRandom):
            shape = self.random.replace_shape(shape)
            require(allow_empty or 0 not in shape)
        return shape

    def draw_broadcast_source(self, shape: Sequence[int]) -> Shape:
        """Draw a shape that is unidirectionally broadcastable to `shape`."""
        variant = self.draw_int(0, 9)
        if variant < 3:
            return tuple(shape)
        if variant < 5:
            return (1,) * self.pick(0, 0, min(1, len(shape)), len(shape))
        suffix = shape[self.draw_int(0, len(shape)) :] if variant < 8 else shape
        return tuple(size if self.draw_bool(0.6) else 1 for size in suffix)

    def draw_broadcastable(self, shape: Sequence[int]) -> Shape:
        """Draw a shape that is multidirectionally broadcastable with `shape`."""
        if self.draw_bool(0.65) or math.prod(shape) > _MAX_ELEMENTS:
            return self.draw_broadcast_source(shape)
        leading_sizes = [self.pick(1, 2, 3) for _ in range(self.pick(0, 0, 1, 2) * (len(shape) < 5))]
        expanded_sizes = (self.pick(1, 2, 3) if size == 1 else self.pick(1, size) for size in shape)
        return *leading_sizes, *expanded_sizes
