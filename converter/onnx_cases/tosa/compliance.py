"""The accuracy rules that `meta.compliance` in a test's desc.json can name."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.parsing import convert_document

# Finite, because an infinite bound would accept any value.
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e300)]
PositiveInt = Annotated[int, Meta(ge=1, lt=2**31)]


class Mode(Struct, frozen=True):
    """A compliance mode. Its fields are those of the `<mode>_info` table."""

    needs_bounds: ClassVar[bool] = False


class Exact(Mode, frozen=True):
    pass


class Ulp(Mode, frozen=True):
    ulp: NonNegativeFloat
    ulp_lower: NonNegativeFloat | None = None


class MaxRelative(Mode, frozen=True):
    max: NonNegativeFloat
    scale: NonNegativeFloat
    ulp_bound: NonNegativeFloat


class ReduceProduct(Mode, frozen=True):
    n: PositiveInt


class AbsError(Mode, frozen=True):
    needs_bounds = True
    lower_bound: NonNegativeFloat = 0
    normal_divisor: Annotated[float, Meta(ge=1, le=64)] = 1
    bound_as_magnitude: bool = False
    max_compare: NonNegativeFloat = 0
    base_bound: NonNegativeFloat = 0


class Precomputed(Mode, frozen=True):
    needs_bounds = True


class DotProduct(Mode, frozen=True):
    needs_bounds = True
    s: int
    ksb: PositiveInt
    abs_bound: NonNegativeFloat = 0
    variance_error_bound: NonNegativeFloat = 0


class FpSpecial(Mode, frozen=True):
    needs_bounds = True


class FromBlock(Mode, frozen=True):
    needs_bounds = True


class RescaleInexact(Mode, frozen=True):
    needs_bounds = True
    unsigned_data: bool


_MODES: dict[str, type[Mode]] = {
    "EXACT": Exact,
    "ULP": Ulp,
    "MAX_RELATIVE": MaxRelative,
    "REDUCE_PRODUCT": ReduceProduct,
    "ABS_ERROR": AbsError,
    "PRECOMPUTED": Precomputed,
    "DOT_PRODUCT": DotProduct,
    "FP_SPECIAL": FpSpecial,
    "FROM_BLOCK": FromBlock,
    "RESCALE_INEXACT": RescaleInexact,
}


class _Entry(Struct):
    mode: str
    data_type: Any = None
    block_size: PositiveInt = 1
    scale_tensor_name: str = ""


def parse_mode(entry: dict[str, Any], dtype: DType, context: str) -> Mode:
    """Parse the `meta.compliance` `entry` of an output of type `dtype`. Errors cite `context`."""
    name = convert_document(entry, _Entry, context).mode
    if name not in _MODES:
        raise UnconvertibleError(f"the compliance mode {name!r} is not known")
    mode_type, key = _MODES[name], f"{name.lower()}_info"
    info = entry.get(key, {})
    mode = convert_document(info, mode_type, f"{context}, {key}")
    unknown = entry.keys() - {*_Entry.__struct_fields__, "shape", key}
    if unknown := unknown | info.keys() - set(mode_type.__struct_fields__):
        raise UnconvertibleError(f"the compliance mode {name} has an unknown setting, {min(unknown)}")
    is_float = dtypes.is_float(dtype) or entry.get("data_type") == "MXINT8"
    if mode_type is not Exact and is_float == (mode_type is RescaleInexact):
        raise InvalidTestError(f"{context}: the compliance mode {name} does not apply to {dtype.name}")
    return mode
