"""Element-wise operators and activations against numpy."""

import math
import operator
from fractions import Fraction

import numpy as np
import onnx
import pytest

from onnx_cases import dtypes as t
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering.builder import Builder
from onnx_cases.lowering.casts import cast_saturating
from onnx_cases.webnn.graph import DATA_TYPES
from webnn.graphs import check_operator, convert_table, evaluate_model, make_table
from webnn.properties import is_in_range, property_test, to_dtype, to_exact

ALL_TYPES = list(DATA_TYPES.values())
INTEGER_TYPES = [dtype for dtype in ALL_TYPES if t.is_integer(dtype)]
SPECIAL_VALUES = np.array([np.nan, -np.inf, -2.5, -0.0, 0.5, 1.5, np.inf], np.float32)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

UNARY_FUNCTIONS = {
    **{name: getattr(np, name) for name in "abs ceil floor reciprocal sqrt".split()},
    "identity": lambda x: x,
    "neg": np.negative,
    "roundEven": np.rint,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, 0)),
}
# Each function with the input range in which a float evaluation can meet the tolerance.
RANGE_LIMITED_FUNCTIONS = {
    "cos": (np.cos, -100, 100),
    "erf": (erf, -5, 5),
    "exp": (np.exp, -20, 20),
    "gelu": (lambda x: x * erfc(-x / math.sqrt(2)) / 2, -1, 9),
    "hardSwish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, -2, 5),
    "log": (np.log, 0, 7),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), -9, 20),
    "sin": (np.sin, -100, 100),
    "softsign": (lambda x: x / (1 + abs(x)), -9, 9),
    "tan": (np.tan, -1.1, 1.1),
    "tanh": (np.tanh, -9, 9),
}


@property_test(*UNARY_FUNCTIONS)
def test_unary(sampler, name, dtype):
    x = sampler.draw_any(sampler.draw_shape(), dtype)
    if name in ("abs", "neg") and t.is_integer(dtype):
        x[~is_in_range(-to_exact(x), dtype)] = 0
    return [x], to_dtype(UNARY_FUNCTIONS[name](to_exact(x)), dtype)


@property_test(*RANGE_LIMITED_FUNCTIONS, draws=6)
def test_elementary_function(sampler, name, dtype):
    function, low, high = RANGE_LIMITED_FUNCTIONS[name]
    x = sampler.draw_array(sampler.draw_shape(), dtype, low, high)
    return [x], to_dtype(function(to_exact(x)), dtype)


@property_test("relu")
def test_relu(sampler, name, dtype):
    x = sampler.draw_non_nan(sampler.draw_shape(), dtype)
    return [x], to_dtype(np.where(to_exact(x) > 0, to_exact(x), 0), dtype)


ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if isinstance(a, float) else int(Fraction(a, b)),
    "max": max,
    "min": min,
    "prelu": lambda x, slope: max(0, x) + slope * min(0, x),
}


def apply_pairwise(function, a, b):
    """Apply `function` to each pair of `a` and `b`: exactly for integers, in float64 for floats."""
    a, b = np.broadcast_arrays(to_exact(a), to_exact(b))
    values = [function(*pair) for pair in zip(a.flat, b.flat, strict=True)]
    return np.array(values, object).reshape(a.shape)


@property_test(*ARITHMETIC)
def test_arithmetic(sampler, name, dtype):
    draw = {"max": sampler.draw_non_nan, "min": sampler.draw_non_nan, "prelu": sampler.draw_extremes}.get(
        name, sampler.draw_any
    )
    a, b = (draw(shape, dtype) for shape in sampler.draw_shapes(2))
    if t.is_integer(dtype):
        if name == "div":
            b[to_exact(b) == 0] = 1
        # WebNN does not specify integer overflow.
        while not (in_range := is_in_range(apply_pairwise(ARITHMETIC[name], a, b), dtype)).all():
            indices = np.broadcast_to(np.arange(b.size).reshape(b.shape), in_range.shape)[~in_range]
            b.flat[indices] = name in ("mul", "div")
    return [a, b], to_dtype(apply_pairwise(ARITHMETIC[name], a, b), dtype)


@property_test("pow", draws=8)
def test_pow(sampler, name, dtype):
    shapes = sampler.draw_shapes(2)
    if t.is_float(dtype):
        a = sampler.draw_array(shapes[0], dtype)
        b = sampler.choose(sampler.draw_array(shapes[1], dtype), sampler.draw_halves(shapes[1], dtype))
        return [a, b], to_dtype(to_exact(a) ** to_exact(b), dtype)
    max_exponent = min(sampler.choose(1, 2, 3, sampler.draw_int(4, 64)), t.get_bit_width(dtype) - 2)
    b, a = (sampler.draw_array(shapes[1], dtype, 0, max_exponent), sampler.draw_extremes(shapes[0], dtype))
    b.flat[0] = max_exponent
    # Reduce the bases until the largest power fits `dtype`.
    while not (in_range := is_in_range(to_exact(a) ** max_exponent, dtype)).all():
        a[~in_range] = to_dtype([int(Fraction(n * 2, 3)) for n in a[~in_range].tolist()], dtype)
    return [a, b], to_dtype(apply_pairwise(pow, a, b), dtype)


@pytest.mark.parametrize("constant", [False, True])
def test_uint64_pow_is_exact_up_to_the_type_maximum(constant):
    type_max = 2**64 - 1
    pairs = [(3, 40), (2, 63), (2**32 - 1, 2), (2642245, 3), (type_max, 1), (type_max, 0), (1, type_max), (0, type_max)]
    a, b = np.uint64([*pairs, (0, 0)]).T
    expected = np.uint64([3**40, 2**63, (2**32 - 1) ** 2, 2642245**3, type_max, 1, 1, 0, 1])
    check_operator("pow", [a, b], expected, constant=constant)


COMPARISONS = {
    "equal": operator.eq,
    "notEqual": operator.ne,
    "greater": operator.gt,
    "greaterOrEqual": operator.ge,
    "lesser": operator.lt,
    "lesserOrEqual": operator.le,
    "logicalAnd": lambda a, b: bool(a and b),
    "logicalOr": lambda a, b: bool(a or b),
    "logicalXor": lambda a, b: bool(a) != bool(b),
}
PREDICATES = {"isNaN": np.isnan, "isInfinite": np.isinf, "logicalNot": np.logical_not}


@property_test(*COMPARISONS, draws=3)
def test_comparison(sampler, name, dtype):
    # Few distinct numbers make some pairs equal.
    numbers = sampler.draw_any([5], dtype)
    a, b = (np.array(sampler.rng.choice(numbers, shape), dtype) for shape in sampler.draw_shapes(2))
    return [a, b], apply_pairwise(COMPARISONS[name], a, b).astype(np.uint8)


@property_test(*PREDICATES, draws=3)
def test_predicate(sampler, name, dtype):
    a = sampler.draw_any(sampler.draw_shape(), dtype)
    return [a], np.array(PREDICATES[name](a.astype(np.float64)), np.uint8)


def test_integer_division_truncates():
    a, b = np.int32([-7, 7, -7]), np.int32([2, -2, -2])
    check_operator("div", [a, b], np.int32([-3, -3, 3]))


def test_nan_and_infinity():
    for name in (name for name in COMPARISONS if not name.startswith("logical")):
        expected = COMPARISONS[name](SPECIAL_VALUES, SPECIAL_VALUES[:, None])
        check_operator(name, [SPECIAL_VALUES, SPECIAL_VALUES[:, None]], expected.view(np.uint8))
    check_operator("isNaN", [SPECIAL_VALUES], np.isnan(SPECIAL_VALUES).view(np.uint8))
    check_operator("isInfinite", [SPECIAL_VALUES], np.isinf(SPECIAL_VALUES).view(np.uint8))
    check_operator("sign", [SPECIAL_VALUES], np.float32([0, -1, -1, 0, 1, 1, 1]))


def test_any_nonzero_is_true():
    a, b = np.uint8([0, 1, 2, 255]), np.uint8([[0], [128]])
    for name in "And", "Or", "Xor":
        check_operator(f"logical{name}", [a, b], getattr(np, f"logical_{name.lower()}")(a, b).view(np.uint8))
    check_operator("logicalNot", [a], np.uint8([1, 0, 0, 0]))


@property_test("where")
def test_where(sampler, name, dtype):
    condition_shape, *value_shapes = sampler.draw_shapes(3)
    condition = np.array(sampler.rng.choice([0, 0, 1, 128], condition_shape), np.uint8)
    a, b = (sampler.draw_any(shape, dtype) for shape in value_shapes)
    return [condition, a, b], to_dtype(np.where(condition, to_exact(a), to_exact(b)), dtype)


@property_test("clamp")
def test_clamp(sampler, name, dtype):
    x = sampler.draw_any(sampler.draw_shape(), dtype)
    low, high = map(sampler.draw_optional, sorted(sampler.draw_non_nan([2], dtype).tolist()))
    y = to_exact(x)
    y = y if low is None else np.where(y < low, np.array(low, y.dtype), y)
    y = y if high is None else np.where(y > high, np.array(high, y.dtype), y)
    return [x], to_dtype(y, dtype), {"minValue": low, "maxValue": high}


def test_clamp_ignores_a_missing_or_nan_bound():
    x = SPECIAL_VALUES[1:]
    check_operator("clamp", [x], x)
    check_operator("clamp", [x], np.maximum(x, 0), {"minValue": 0, "maxValue": math.nan})
    check_operator("clamp", [x], np.minimum(x, 1), {"maxValue": 1})


@pytest.mark.parametrize("dtype", INTEGER_TYPES, ids=str)
def test_clamp_casts_its_bounds(dtype):
    type_min, type_max = t.get_integer_range(dtype)
    x = np.array([type_min, 0, 5, type_max], dtype)
    check_operator("clamp", [x], np.array([3, 3, 5, type_max], dtype), {"minValue": 3.9, "maxValue": 2**70})
    expected = np.array([type_min, 0, 5, type_max - 1], dtype)
    check_operator("clamp", [x], expected, {"maxValue": str(type_max - 1)})


def cast_values(x, target):
    """Apply WebNN's cast of `x` to `target`. Between integers it keeps the low bits."""
    if t.is_float(target) or t.is_float(x.dtype):
        return to_dtype(to_exact(x), target)
    type_min, _ = t.get_integer_range(target)
    return to_dtype((to_exact(x) - type_min) % 2 ** t.get_bit_width(target) + type_min, target)


@pytest.mark.parametrize("source", ALL_TYPES, ids=str)
def test_cast_between_every_two_types(source):
    x = np.array([0, 1.75, 6.5] if t.is_float(source) else [0, 1, 7]).astype(source)
    for target in ALL_TYPES:
        check_operator("cast", [x, target.name], cast_values(x, target))


@property_test("cast", draws=12)
def test_cast(sampler, name, dtype):
    x, target = sampler.draw_any(sampler.draw_shape(), dtype), sampler.choose(*ALL_TYPES)
    if t.is_float(dtype) and t.is_integer(target):
        x[~is_in_range(np.trunc(to_exact(x)), target)] = -0.75
    return [x, target.name], cast_values(x, target)


@property_test("constant")
def test_constant(sampler, name, dtype):
    shape = sampler.draw_shape(0, 2)
    counts = np.arange(math.prod(shape)).reshape(shape).astype(object)
    if t.is_float(dtype):
        # The range passes close to zero, where a product's rounding error is detectable.
        step = sampler.draw_array([], dtype)
        start, target = to_dtype(-3 * to_exact(step), dtype), sampler.choose(t.FLOAT32, t.FLOAT16)
    else:
        start, step, target = (sampler.draw_extremes([], dtype), sampler.draw_array([], dtype, -2, 2), dtype)
        if not is_in_range(to_exact(start) + counts * to_exact(step), dtype).all():
            step[...] = 0
    return [start, step, shape, target.name], to_dtype(to_exact(start) + counts * to_exact(step), target)


def test_a_constant_range_of_floats_gives_exact_integers():
    start, step = np.array(2**24, np.float32), np.array(1, np.float32)
    check_operator("constant", [start, step, [3], "int32"], np.int32([2**24, 2**24 + 1, 2**24 + 2]))
    start = np.array(0.75, np.float32)
    check_operator("constant", [start, step, [2], "int4"], np.array([0, 1], t.INT4))


def cast_coefficient(number, dtype):
    """WebNN casts a coefficient to the input's type."""
    return float(to_dtype(number, dtype))


@property_test("linear", draws=16)
def test_linear(sampler, name, dtype):
    x = sampler.choose(sampler.draw_array, sampler.draw_any)(sampler.draw_shape(), dtype)
    alpha = sampler.choose(1, -1, 0, 2, *sampler.rng.uniform(-9, 9, 4).tolist())
    products = cast_coefficient(alpha, dtype) * to_exact(x)
    # A beta that cancels most of one product exposes its rounding error.
    max_finite = t.get_max_finite(dtype)
    beta = sampler.choose(0, 0.1, *[float(np.clip(np.nan_to_num(-products.flat[0]), -max_finite, max_finite))] * 2)
    return ([x], to_dtype(products + cast_coefficient(beta, dtype), dtype), {"alpha": alpha, "beta": beta})


@pytest.mark.parametrize(
    ("dtype", "x", "alpha", "beta", "y"),
    [
        (t.FLOAT16, 1367, 3, -4096, 5),
        (t.FLOAT16, 40000, 2, -60000, 20000),
        (t.FLOAT32, 2**24 - 1, 3, -3 * 2**24, -3),
        (t.FLOAT32, 2.0**127, 2, -(2.0**127), 2.0**127),
    ],
    ids=str,
)
def test_linear_neither_rounds_nor_overflows_its_product(dtype, x, alpha, beta, y):
    check_operator("linear", [to_dtype([x], dtype)], to_dtype([y], dtype), {"alpha": alpha, "beta": beta})


@pytest.mark.parametrize("options", [{"alpha": 0.3}, {"beta": 0.3}])
def test_linear_keeps_its_type_where_it_rounds_only_once(options):
    x = np.float16([1])
    model = onnx.load_from_string(convert_table(make_table("linear", [x], x, options)).model)
    assert [node.op_type for node in model.graph.node] == ["Mul", "Add"]


@property_test("elu", "leakyRelu", draws=8)
def test_activation_with_a_slope(sampler, name, dtype):
    x, alpha = (sampler.draw_extremes(sampler.draw_shape(), dtype), sampler.draw_optional(sampler.rng.uniform(-2, 2)))
    if name == "elu":
        # Near zero, exp(x) - 1 cancels beyond the tolerance.
        x[(x < 0) & (x > -0.25)] = -1
    negative_part = np.minimum(to_exact(x), 0)
    negative_part, default = (np.expm1(negative_part), 1) if name == "elu" else (negative_part, 0.01)
    y = np.maximum(to_exact(x), 0) + cast_coefficient(default if alpha is None else alpha, dtype) * negative_part
    return [x], to_dtype(y, dtype), {"alpha": alpha}


@property_test("hardSigmoid", draws=8)
def test_hard_sigmoid(sampler, name, dtype):
    x, options = (
        sampler.draw_halves(sampler.draw_shape(), dtype),
        {"alpha": sampler.draw_int(-8, 8) / 8, "beta": sampler.draw_int(-8, 8) / 8},
    )
    if sampler.draw_bool():
        x, options = abs(sampler.draw_non_nan(sampler.draw_shape(1), dtype)), {}
    alpha, beta = cast_coefficient(options.get("alpha", 0.2), dtype), options.get("beta", 0.5)
    return [x], to_dtype(np.clip(alpha * to_exact(x) + beta, 0, 1), dtype), options


@property_test("softplus", draws=12)
def test_softplus(sampler, name, dtype):
    x, steepness = (sampler.draw_array(sampler.draw_shape(), dtype), sampler.draw_optional(sampler.rng.uniform(-2, 2)))
    factor = 1 if steepness is None else cast_coefficient(steepness, dtype)
    y = np.logaddexp(0, factor * to_exact(x)) / factor
    return [x], to_dtype(y, dtype), {"steepness": steepness}


def test_float16_softplus_has_no_intermediate_overflow_or_underflow():
    check_operator("softplus", [np.float16([40000])], np.float16([40000]), {"steepness": 4})
    y = np.float16([1024 * math.log1p(math.exp(-18))])
    check_operator("softplus", [np.float16([-18 * 1024])], y, {"steepness": 1 / 1024})


@pytest.mark.parametrize("target", [*INTEGER_TYPES, t.INT16, t.UINT16], ids=str)
@pytest.mark.parametrize("source", [t.FLOAT32, t.FLOAT16, t.BFLOAT16, t.FLOAT8E5M2], ids=str)
def test_saturating_cast(source, target):
    type_min, type_max = t.get_integer_range(target)
    boundary_values = [float(limit) * factor for limit in (type_min, type_max) for factor in (0.99, 0.9999999, 1, 2)]
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, -1.75, 1.75, 65504, *boundary_values]).astype(source)
    g = Builder(ConversionOptions())
    g.add_output("y", cast_saturating(g, g.add_input("x", source, x.shape), target))
    (y,) = evaluate_model(g.serialize_model(name="", source=""), {"x": x})
    numbers = to_exact(x).tolist()
    assert y.tolist() == [0 if n != n else int(min(max(n, type_min), type_max)) for n in numbers]
