"""Sizes for the dynamic dimensions of a model's inputs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import ValueInfoProto

from onnx_cases.dtypes import Array, Shape
from onnx_cases.errors import InvalidTestError, UnconvertibleError

Sizes = dict[str, int]

# Distinct sizes expose swapped axes, and odd sizes exercise a kernel's remainder loop.
_BATCH_SIZES = (2, 3, 4, 6)
_LENGTHS = (13, 7, 11, 5, 17, 19, 9, 10)
_MAX_LENGTH = 1 << 16
# Networks that downsample repeatedly need larger sizes, often multiples of a power of two.
_ALIGNED_LENGTHS = ((16, 8, 24, 12), (64, 96, 32, 128), (224, 256, 192, 160), (4000, 1600, 3200, 2400))


class Dimensions:
    """The dimensions of `inputs`. A dynamic one is identified by its name, or by `INPUT:AXIS`."""

    def __init__(
        self, inputs: Iterable[ValueInfoProto], supplied: Mapping[str, Array], user_sizes: Mapping[str, int]
    ) -> None:
        self._shapes = {value.name: get_declared_dimensions(value, supplied) for value in inputs}
        self._axis_and_rank: dict[str, tuple[int, int]] = {}
        self._fixed_sizes = dict(user_sizes)
        for name, shape in self._shapes.items():
            for axis, size in enumerate(shape):
                for part in _split_sum(size) if isinstance(size, str) else ():
                    self._axis_and_rank.setdefault(part, (axis, len(shape)))
                if name in supplied and isinstance(size, str):
                    self._fixed_sizes[size] = supplied[name].shape[axis]
        self.dynamic_names = [name for name in self._axis_and_rank if name not in self._fixed_sizes]
        # A name may apply to another model of the run, so it is an error only if a size is unset.
        if self.dynamic_names and (unknown_names := sorted(user_sizes.keys() - self._axis_and_rank.keys())):
            available = ", ".join(self._axis_and_rank)
            raise InvalidTestError(
                f"--dim: the model has no dynamic dimension {unknown_names[0]!r}; it has {available}"
            )

    def find_fixed_size(self, dimensions: Iterable[int | str]) -> int | None:
        """Return the size of any of `dimensions` that is static, supplied or set by `--dim`."""
        sizes = (size if isinstance(size, int) else self._fixed_sizes.get(size) for size in dimensions)
        return max((size for size in sizes if size is not None), default=None)

    def fix_sizes(self, sizes: Sizes) -> None:
        """Exclude the dimensions in `sizes` from the search."""
        self._fixed_sizes = sizes | self._fixed_sizes
        self.dynamic_names = [name for name in self.dynamic_names if name not in sizes]

    def get_shape(self, name: str, sizes: Sizes) -> Shape:
        """Return the shape of the input `name`, with its dynamic dimensions from `sizes`."""

        def get_size(size: int | str) -> int:
            if isinstance(size, int):
                return size
            return sizes.get(size) or sum(sizes[part] for part in _split_sum(size))

        return tuple(map(get_size, self._shapes[name]))

    def get_max_length(self, sizes: Sizes) -> int:
        """Return the size of the dimension that is most likely the sequence axis."""
        inner_sizes = [sizes[name] for name, (axis, _) in self._axis_and_rank.items() if axis]
        shapes = [self.get_shape(name, sizes) for name in self._shapes]
        sequence_sizes = [shape[0] if len(shape) > 2 else shape[-1] for shape in shapes if len(shape) > 1]
        return max(next(iter([*inner_sizes, *sizes.values(), *sequence_sizes]), 3), 1)

    def get_initial_sizes(self) -> Sizes:
        """Return the sizes at which a search starts."""
        return self._assign_distinct_sizes(_LENGTHS)

    def generate_alternatives(self, sizes: Sizes, operand_shapes: Sequence[Shape]) -> Iterator[Sizes]:
        """Yield alternatives to `sizes`. `operand_shapes` are those of the node that failed."""
        names = self.dynamic_names
        for source_shape, target_shape in itertools.islice(itertools.permutations(operand_shapes, 2), 20):
            pairs = zip(reversed(source_shape), reversed(target_shape), strict=False)
            replacements = {old: new for old, new in pairs if 1 < new <= _MAX_LENGTH}
            yield sizes | {name: replacements.get(sizes[name], sizes[name]) for name in names}
        # Exporters often give one dimension several names, or none.
        yield self._assign_sizes_by_axis(_LENGTHS)
        for a, b in itertools.islice(itertools.permutations(reversed(names), 2), 12):
            yield sizes | {a: sizes[b]}
        for total, a, b in itertools.islice(itertools.permutations(names[-4:], 3), 24):
            yield sizes | {total: sizes[a] + sizes[b]}
        for lengths in _ALIGNED_LENGTHS[:2]:
            yield from (self._assign_distinct_sizes(lengths), self._assign_sizes_by_axis(lengths))
        operand_sizes = (size for shape in reversed(operand_shapes) for size in (*shape, abs(math.prod(shape))))
        hints = dict.fromkeys(size for size in operand_sizes if 1 < size <= _MAX_LENGTH)
        for hint, name in itertools.product(hints, reversed(names)):
            yield sizes | {name: hint}
        for lengths in _ALIGNED_LENGTHS[2:] if len(names) > 1 else _ALIGNED_LENGTHS:
            is_signal = sum(not self.is_batch(name) for name in names) <= 1
            if lengths[0] < 1000 or is_signal:
                yield from (self._assign_distinct_sizes(lengths), self._assign_distinct_sizes(lengths[:1]))
        yield from (sizes | {name: 1} for name in names)

    def is_batch(self, name: str) -> bool:
        """Return whether the dynamic dimension `name` is likely a batch size."""
        axis, rank = self._axis_and_rank[name]
        is_square = len(self._axis_and_rank) == 1 and any(s.count(name) > 1 for s in self._shapes.values())
        return "batch" in name.lower() or (axis == 0 and rank > 1 and not is_square)

    def _assign_distinct_sizes(self, lengths: tuple[int, ...]) -> Sizes:
        batch_cycle, length_cycle = itertools.cycle(_BATCH_SIZES), itertools.cycle(lengths)
        return self._fixed_sizes | {
            n: next(batch_cycle if self.is_batch(n) else length_cycle) for n in self.dynamic_names
        }

    def _assign_sizes_by_axis(self, lengths: tuple[int, ...]) -> Sizes:
        def get_size(name: str) -> int:
            axis = self._axis_and_rank[name][0]
            return lengths[(axis - 1) % len(lengths)] if axis else _BATCH_SIZES[0]

        return self._fixed_sizes | {name: get_size(name) for name in self.dynamic_names}


def get_declared_dimensions(value: ValueInfoProto, supplied: Mapping[str, Array]) -> list[int | str]:
    """Return the static size or the name of each axis of the input `value`."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        if value.name in supplied:
            return list(supplied[value.name].shape)
        raise UnconvertibleError(f"the model declares no shape for {value.name!r}; use --inputs FILE.npz")
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else (size.dim_param if size.dim_param not in ("", "?") else f"{value.name}:{axis}")
        for axis, size in enumerate(tensor.shape.dim)
    ]


def _split_sum(name: str) -> list[str]:
    """Split a dimension `name` that is a sum, such as `past + new`, into its terms."""
    parts = [part.strip() for part in name.split("+")]
    return parts if all(part.isidentifier() for part in parts) else [name]
