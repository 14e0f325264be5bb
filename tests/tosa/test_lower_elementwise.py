"""Elementwise lowerings against the specification's arithmetic on Python numbers."""

import itertools
import math

import numpy as np
import pytest

from onnx_cases import dtypes as t
from tosa.lowering import check_lowering, clip, list_ops_under_test, map_elements, sample_integers

SIGNED = [np.int8, np.int16, np.int32]
SPECIAL = np.float32([math.nan, -math.inf, -2.5, 0, 1, math.inf])
NO_SHIFT = np.int8([0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", SIGNED)
def test_shifts_by_every_amount(rng, dtype):
    width = np.iinfo(dtype).bits
    x, amount = sample_integers(rng, dtype, (60, 1)), np.arange(width, dtype=dtype)[None]

    def check_shift(op, function, **attributes):
        check_lowering(op, [x, amount], map_elements(function, dtype, x, amount), **attributes)

    check_shift("LOGICAL_LEFT_SHIFT", lambda a, n: a << n)
    check_shift("LOGICAL_RIGHT_SHIFT", lambda a, n: a % 2**width >> n)
    check_shift("ARITHMETIC_RIGHT_SHIFT", lambda a, n: a >> n, round=False)
    check_shift("ARITHMETIC_RIGHT_SHIFT", lambda a, n: (a >> n) + (n and a >> n - 1 & 1), round=True)
    amount = np.arange(32, dtype=dtype)[None]
    check_shift("LOGICAL_LEFT_SHIFT", lambda a, n: a << n, version=(0, 40))
    check_shift("LOGICAL_RIGHT_SHIFT", lambda a, n: a % 2**width >> n, version=(0, 40))


@pytest.mark.parametrize("shift", [0, 1, 15, 31, 32, 62, 63])
def test_mul_rounds_and_keeps_the_low_bits(rng, shift):
    a, b = sample_integers(rng, np.int32, 300), sample_integers(rng, np.int32, 300)
    exact = map_elements(lambda a, b: (a * b + 2**shift // 2) >> shift, np.int64, a, b)
    allowed = (exact == exact.astype(np.int32)) | (shift == 0)
    allowed &= (a != -(2**31)) | (b != -(2**31)) | (shift < 63)  # The sum would overflow int64.
    check_lowering("MUL", [a[allowed], b[allowed], np.int8([shift])], exact[allowed].astype(np.int32))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_mul_of_narrow_integers_widens(rng, dtype):
    a, b = sample_integers(rng, dtype, (20, 1)), sample_integers(rng, dtype, (1, 20))
    check_lowering("MUL", [a, b, NO_SHIFT], map_elements(lambda a, b: a * b, np.int32, a, b))


def test_intdiv_truncates():
    a, b = np.int32([[7], [-7], [-(2**31)], [2**31 - 1]]), np.int32([[2, -2, 3, -(2**31)]])
    check_lowering("INTDIV", [a, b], map_elements(lambda a, b: math.trunc(a / b), np.int32, a, b))


def test_clz_around_every_power_of_two():
    x = np.array([sign * 2**n + d for sign in (1, -1) for n in range(32) for d in (-1, 0, 1)])
    x = x.astype(np.int32)
    check_lowering("CLZ", [x], map_elements(lambda a: 32 - (a % 2**32).bit_length(), np.int32, x))


@pytest.mark.parametrize(
    ("dtype", "x_zp", "out_zp"),
    [(np.int8, 0, 0), (np.int8, 127, -128), (np.int8, -128, 5), (np.int8, 0, -1), (np.int16, 0, 0)],
)
def test_negate_saturates(rng, dtype, x_zp, out_zp):
    x = sample_integers(rng, dtype, 100)
    expected = map_elements(lambda a: clip(x_zp - a + out_zp, dtype), dtype, x)
    check_lowering("NEGATE", [x, dtype([x_zp]), dtype([out_zp])], expected)
    check_lowering("NEGATE", [x], expected, version=(0, 40), input1_zp=x_zp, output_zp=out_zp)


def test_table_over_every_input(rng):
    x, entries = np.arange(-128, 128, dtype=np.int8), sample_integers(rng, np.int8, 256)
    check_lowering("TABLE", [x, entries], entries)

    x, entries = (np.arange(-(2**15), 2**15, dtype=np.int16), sample_integers(rng, np.int16, 513) // 2)
    table = entries.tolist()

    def interpolate(value):
        index = (value + 32768) >> 7
        return (table[index] << 7) + (table[index + 1] - table[index]) * (value & 127)

    check_lowering("TABLE", [x, entries], map_elements(interpolate, np.int32, x))


def apply_scale(value, multiplier, shift, double_round):
    adjustment = (2**30 if value >= 0 else -(2**30)) if double_round and shift > 31 else 0
    return (value * multiplier + 2 ** (shift - 1) + adjustment) >> shift


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND", "INEXACT_ROUND"])
@pytest.mark.parametrize("out", SIGNED)
def test_rescale_32_at_every_shift(rng, mode, out):
    shift = np.arange(2, 63, dtype=np.int8)
    x = sample_integers(rng, np.int32, (50, 61)) >> np.maximum(32 - shift, 0)
    multiplier = sample_integers(rng, np.int32, 61) & (2**31 - 1)
    out_zp = -7 if out == np.int8 else 0

    def rescale(*operands):
        return clip(apply_scale(*operands, mode == "DOUBLE_ROUND") + out_zp, out)

    operands = [x, multiplier, shift, np.int32([0]), out([out_zp])]
    expected = map_elements(rescale, out, x, multiplier, shift)
    check_lowering("RESCALE", operands, expected, scale32=True, rounding_mode=mode, per_channel=True)


def test_rescale_16_of_48_bits(rng):
    x = np.append(rng.integers(-(2**47), 2**47, 200), [-(2**47), 2**47 - 1])
    operands = [x, np.int16([32767]), np.int8([33]), np.int64([0]), np.int32([0])]
    expected = map_elements(lambda a: apply_scale(a, 32767, 33, False), np.int32, x)
    attributes = {"scale32": False, "rounding_mode": "SINGLE_ROUND", "per_channel": False}
    check_lowering("RESCALE", operands, expected, **attributes)


@pytest.mark.parametrize(
    ("source", "x_zp", "target", "out_zp"),
    [
        (np.uint8, 200, np.int8, -3),
        (np.int8, -3, np.uint8, 200),
        (np.uint16, 32768, np.int16, 0),
        (np.int16, 0, np.uint16, 32768),
    ],
)
def test_rescale_of_unsigned_values(rng, source, x_zp, target, out_zp):
    x = sample_integers(rng, source, 200)
    expected = map_elements(lambda a: clip(apply_scale(a - x_zp, 3 << 29, 30, False) + out_zp, target), target, x)
    attributes = {"scale32": True, "per_channel": False}
    attributes_0_40 = {"multiplier": [3 << 29], "shift": [30], "input_zp": x_zp, "output_zp": out_zp}
    check_lowering("RESCALE", [x], expected, version=(0, 40), double_round=False, **attributes_0_40, **attributes)

    def view_as_signed(array):
        return array.view(f"i{array.itemsize}")

    zero_points = view_as_signed(source([x_zp])), view_as_signed(target([out_zp]))
    check_lowering(
        "RESCALE",
        [view_as_signed(x), np.int32([3 << 29]), np.int8([30]), *zero_points],
        view_as_signed(expected),
        rounding_mode="SINGLE_ROUND",
        input_unsigned=x.dtype.kind == "u",
        output_unsigned=expected.dtype.kind == "u",
        **attributes,
    )


@pytest.mark.parametrize("source", [t.FLOAT32, t.FLOAT16, t.BFLOAT16], ids=str)
@pytest.mark.parametrize("target", SIGNED)
def test_cast_rounds_to_even_and_saturates(source, target):
    sizes = [0.49999997, 0.5, 1.5, 2.5, 127.5, 128.5, 32767.5, 2**31 - 128, 2**31, 1e30, math.inf]
    with np.errstate(over="ignore"):
        x = np.outer([1, -1], sizes).astype(source)
    expected = map_elements(lambda a: round(clip(a, target)), target, x.astype(np.float64))
    check_lowering("CAST", [x], expected, runtime="reference")


def test_cast_between_integers_keeps_the_low_bits():
    check_lowering("CAST", [np.int32([200, -129, 65536])], np.int8([-56, 127, 0]))
    check_lowering("CAST", [np.int32([256, 0, -1])], np.array([True, False, True]))


def test_cast_to_fp8_does_not_saturate():
    x = np.float32([1.5, 1e6, -math.inf])
    for dtype, values in [(t.FLOAT8E4M3, [1.5, math.nan, math.nan]), (t.FLOAT8E5M2, [1.5, math.inf, -math.inf])]:
        check_lowering("CAST", [x], np.array(values).astype(dtype), runtime="reference")


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
def test_nan_in_pairs_and_clamp(mode):
    maximum, minimum = (np.maximum, np.minimum) if mode == "PROPAGATE" else (np.fmax, np.fmin)
    a, b = SPECIAL[:, None], SPECIAL[None]
    assert list_ops_under_test(check_lowering("MAXIMUM", [a, b], maximum(a, b), nan_mode=mode)) == ["Max"]
    assert list_ops_under_test(check_lowering("MINIMUM", [a, b], minimum(a, b), nan_mode=mode)) == ["Min"]
    for low, high in itertools.combinations_with_replacement(SPECIAL[1:], 2):
        bounds = {"min_val": [*low.tobytes(), 0, 0, 0, 0], "max_val": list(high.tobytes())}
        check_lowering("CLAMP", [SPECIAL], minimum(maximum(SPECIAL, low), high), nan_mode=mode, **bounds)


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
def test_nan_along_an_axis(mode):
    maximum, minimum = (np.maximum, np.minimum) if mode == "PROPAGATE" else (np.fmax, np.fmin)
    x = np.array(list(itertools.product(SPECIAL, repeat=3)))
    for op, function in ("REDUCE_MAX", maximum), ("REDUCE_MIN", minimum):
        check_lowering(op, [x], function.reduce(x, 1, keepdims=True), axis=1, nan_mode=mode)

    def get_sort_key(value):
        return (1 if mode == "PROPAGATE" else -1, 0) if math.isnan(value) else (0, value)

    first = np.int32([max(range(3), key=lambda i: get_sort_key(row[i])) for row in x])
    assert list_ops_under_test(check_lowering("ARGMAX", [x.T], first, axis=0, nan_mode=mode)) == ["ArgMax"]


def test_argmax_0_40_treats_nan_as_minus_infinity():
    x = np.float32([[math.nan, -math.inf], [math.nan, -5], [3, math.nan]])
    check_lowering("ARGMAX", [x], np.int32([0, 1, 0]), version=(0, 40), axis=1)
