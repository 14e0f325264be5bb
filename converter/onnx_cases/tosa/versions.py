"""The versions of TOSA that can be read, and the ways in which their rules differ.

Attributes are in the schema, and the types that each operator takes are in `rules/`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from onnx_cases.tosa import schema
from onnx_cases.tosa.schema import Schema


@dataclass(frozen=True, eq=False)
class Version:
    """A version of TOSA. The defaults are the rules of 1.0."""

    number: tuple[int, int]
    schema: Schema = field(repr=False)
    operators: Collection[str] = field(repr=False)
    types: Mapping[str, str]
    """For each type that a file may name, its name in `graph.DTYPES`."""
    missing_types: Mapping[str, set[str]] = field(default_factory=dict)
    """For an operator, the types in its table under `rules/` that this version does not allow."""
    constants_are_attributes: bool = False
    """Zero points, shapes and other constants are attributes. `upgrade.py` makes them inputs."""
    max_rank: int | None = 6
    """MAX_RANK of level 8K. Arm's suite has tests whose only error is a rank of 7."""
    limits_some_ranks_to_4: bool = False
    pads_scalars: bool = False
    infers_reshape_size: bool = False
    """One size in RESHAPE's new shape may be -1."""
    broadcasts_to_output: bool = False
    """An elementwise operator's output may be larger than all of its inputs."""
    broadcasts_bias: bool = True
    allows_shift_31: bool = False
    """Otherwise the amount must be less than the width of the type."""
    restricts_pow_operands: bool = True
    rescale_checks_zero_point_sum: bool = True
    """RESCALE adds output_zp with apply_add, which requires the sum to fit."""
    transpose_conv_scatters: bool = False
    """TRANSPOSE_CONV2D starts from the bias and loops over the input, so the kernel reverses."""
    casts_unsigned: bool = False
    broadcasts_matmul: bool = False
    """MATMUL takes any rank from 2, and broadcasts the axes before the last two."""
    accumulates_in_bf16: bool = False
    """A convolution with a 16-bit float output may accumulate in BF16 or FP32."""

    @property
    def name(self) -> str:
        return "{}.{}".format(*self.number)


# The specification of 0.40 also lists 16-bit floats, but its file format cannot express them.
V0_40 = Version(
    (0, 40),
    schema.V0_40,
    schema.V0_40.enums["Op"],
    {name: name.replace("FLOAT", "FP32") for name in schema.V0_40.enums["DType"][1:]},
    missing_types={"IDENTITY": {"INT4", "INT48"}, "GATHER": {"BOOL"}, "SCATTER": {"BOOL"}},
    constants_are_attributes=True,
    max_rank=None,
    limits_some_ranks_to_4=True,
    pads_scalars=True,
    infers_reshape_size=True,
    broadcasts_to_output=True,
    broadcasts_bias=False,
    allows_shift_31=True,
    restricts_pow_operands=False,
    rescale_checks_zero_point_sum=False,
    transpose_conv_scatters=True,
)
V1_0 = Version((1, 0), schema.V1, schema.OPS_1_0, {name: name for name in schema.TYPES_1_0})
# 1.1 is a draft. Where Arm's tools are newer than its text, these rules follow the tools.
V1_1 = Version(
    (1, 1),
    schema.V1,
    schema.V1.enums["Op"],
    {name: name for name in (*schema.TYPES_1_0, *schema.TYPES_1_1, *schema.BLOCK_SCALED)},
    casts_unsigned=True,
    broadcasts_matmul=True,
    accumulates_in_bf16=True,
)

VERSIONS = {version.number: version for version in (V0_40, V1_0, V1_1)}
