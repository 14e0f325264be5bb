"""Resize and Upsample."""

from collections.abc import Sequence
from typing import Any

from onnx_cases import dtypes
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.convolution import draw_image
from onnx_cases.generate.operand import Value

_UPSCALE_FACTORS = (2, 2, 2, 3, 4, 1, 1.5, 1.25, 2.5, 1.7, 1.1)
_DOWNSCALE_FACTORS = (0.5, 0.5, 0.25, 0.75, 0.6, 0.8, 0.35, 0.9)
_REGIONS = (
    (0, 1), (0.25, 0.75), (0, 0.5), (0.4, 0.6), (0.1, 0.95), (-0.25, 1.25), (0.4, 1.3), (1, 0),
)  # fmt: skip


def _draw_operand(n: Node) -> tuple[Value, list[int]]:
    """Draw the operand and the axes to resize, which are usually the spatial axes of an image."""
    if n.draw_bool(0.7):
        x = draw_image(n, n.draw_optional(2, 0.6))
        return x, [1, 2] if x.rank == 4 and n.draw_bool(0.2) else list(range(2, x.rank))
    x = n.draw_input(1, 5, allow_empty=False)
    return x, list(range(x.rank))[-2:] if n.draw_bool(0.6) else n.draw_subset(range(x.rank))[:3]


def _draw_scales(n: Node, x: Value, axes: Sequence[int], options: Sequence[float]) -> list[float]:
    """Draw a scale for each axis of `x`, such that no axis becomes empty."""
    common_factor, factors = n.draw_optional(n.pick_from(options), 0.4), [1.0] * x.rank
    for axis in axes:
        factor = common_factor or n.pick_from(options)
        factors[axis] = factor if factor * x.shape[axis] >= 1 else 1
    return factors


def _draw_mode(n: Node, *numeric_modes: str) -> str | None:
    is_numeric = n.is_float or dtypes.is_integer(n.dtype)
    return n.pick(None, "nearest", *numeric_modes * is_numeric)


@generates("Upsample", cases=60)
def upsample(n: Node) -> Sequence[Value]:
    x, axes = _draw_operand(n)
    scales = _draw_scales(n, x, axes, _UPSCALE_FACTORS + _DOWNSCALE_FACTORS * (n.op_type == "Resize"))
    return n(x, scales=scales, mode=_draw_mode(n, "linear", "linear"))


def _draw_transformation(n: Node) -> str | None:
    return n.pick(
        None, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_crop_and_resize", *["tf_half_pixel_for_nn"] * (n.version == 11),
        *["half_pixel_symmetric"] * (n.version >= 19),
    )  # fmt: skip


def _draw_interpolation(n: Node) -> dict[str, Any]:
    """Draw the interpolation attributes. Some belong to another mode, and must have no effect."""
    mode = _draw_mode(n, "linear", "linear", "linear", "cubic", "cubic" if n.is_float else "linear")
    is_nearest = mode in (None, "nearest")
    rounding = n.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    return {
        "mode": mode,
        "nearest_mode": rounding if is_nearest or n.draw_bool(0.2) else None,
        "cubic_coeff_a": n.pick(None, -0.5, -0.75, -1.0) if mode == "cubic" or n.draw_bool(0.1) else None,
        "exclude_outside": n.draw_flag() if mode == "cubic" or n.draw_bool(0.06) else None,
        "antialias": n.draw_flag() if not is_nearest or n.draw_bool(0.05) else None,
    }


@generates("Resize", cases=400)
def resize(n: Node) -> Sequence[Value]:
    if n.version < 11:
        return upsample(n)
    x, resized_axes = _draw_operand(n)
    transformation, arguments = _draw_transformation(n), _draw_interpolation(n)
    options = _DOWNSCALE_FACTORS * (2 if arguments["antialias"] else 1) + _UPSCALE_FACTORS
    factors = _draw_scales(n, x, resized_axes, options)
    is_crop = transformation == "tf_crop_and_resize"
    axes: Sequence[int] = range(x.rank)
    if n.has_parameter("axes") and n.draw_bool(0.35):
        axes = n.permute(resized_axes)
        arguments["axes"] = [n.draw_axis_sign(axis, x.rank) for axis in axes]
    if n.draw_bool(0.9 if is_crop else 0.5):
        sizes = [round(x.shape[a] * factors[a]) + n.pick(0, 0, 1) * (a in resized_axes) for a in axes]
        arguments["sizes"] = [
            1 if a in resized_axes and n.draw_bool(0.08) else s for a, s in zip(axes, sizes, strict=True)
        ]
        if len(axes) == len(resized_axes):
            arguments["keep_aspect_ratio_policy"] = n.pick(None, "stretch", "not_larger", "not_smaller")
    else:
        arguments["scales"] = [factors[axis] for axis in axes]
    if is_crop or n.draw_bool(0.05):
        starts, ends = zip(*(n.pick_from(_REGIONS) if a in resized_axes else (0, 1) for a in axes), strict=True)
        arguments["roi"] = n.make_control(starts + ends, n.resolve_type("T2") if n.draw_bool(0.3) else dtypes.FLOAT32)
        arguments["extrapolation_value"] = n.pick(None, 10.0, 1.0, -2.5 if n.is_float else 0.0)
    # Version 11 needs both inputs, and exporters still pass an empty `roi`.
    if n.version == 11 or n.draw_bool(0.15):
        arguments.setdefault("roi", n.make_control([], dtypes.FLOAT32))
    if n.version == 11:
        arguments.setdefault("scales", [])
    return n(x, coordinate_transformation_mode=transformation, **arguments)
