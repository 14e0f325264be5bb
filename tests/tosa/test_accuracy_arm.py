"""Compare the accuracy verdicts with those of Arm's verifier, at the limit of each bound."""

import ctypes
import json
import subprocess

import ml_dtypes
import numpy as np
import pytest

from onnx_cases import dtypes
from onnx_cases.case import AccuracyRule, ExpectedOutput
from onnx_cases.errors import UnconvertibleError
from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.discover import discover_sources
from onnx_cases.tosa import reference_model, schema, tools
from onnx_cases.tosa.graph import DTYPES
from onnx_crosscheck.check.accuracy import apply_actual_scales, compare_output
from onnx_crosscheck.check.accuracy.tosa import measure_errors
from support import get_corpus_directory
from tosa.files import write_case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CODES = {"BF16": 0, "FP16": 2, "FP32": 3, "INT16": 4, "INT32": 5, "INT8": 8}
CODES |= {"FP8E4M3": 12, "FP8E5M2": 13}
FLOAT64 = 99
FLOATS = ["FP32", "FP16", "BF16", "FP8E4M3", "FP8E5M2"]
RULES = [
    ("EXACT", {}),
    ("ULP", {"ulp": 0.5}),
    ("ULP", {"ulp": 5}),
    ("ULP", {"ulp": 0.5, "ulp_lower": 1.0}),
    ("ULP", {"ulp": 2, "ulp_lower": 0}),
    ("MAX_RELATIVE", {"max": 100, "scale": 0.006, "ulp_bound": 20}),
    ("MAX_RELATIVE", {"max": 0, "scale": 0.006, "ulp_bound": 20}),
    ("REDUCE_PRODUCT", {"n": 1}),
    ("REDUCE_PRODUCT", {"n": 37}),
    ("ABS_ERROR", {}),
    ("ABS_ERROR", {"base_bound": 3}),
    ("ABS_ERROR", {"base_bound": 12, "lower_bound": 0.5}),
    ("ABS_ERROR", {"lower_bound": 0.5}),
    ("ABS_ERROR", {"base_bound": 1, "bound_as_magnitude": True, "normal_divisor": 2}),
    ("ABS_ERROR", {"base_bound": 2, "bound_as_magnitude": True, "max_compare": 0.0002}),
    ("PRECOMPUTED", {}),
    ("FP_SPECIAL", {}),
    ("FROM_BLOCK", {}),
    ("DOT_PRODUCT", {"s": 0, "ksb": 4}),
    ("DOT_PRODUCT", {"s": 4, "ksb": 9, "abs_bound": 54, "variance_error_bound": 14.4}),
    ("DOT_PRODUCT", {"s": 1, "ksb": 2, "abs_bound": 4, "variance_error_bound": 1000}),
]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("shape", ctypes.c_void_p),
        ("rank", ctypes.c_int32),
        ("type", ctypes.c_int),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    ]


@pytest.fixture(scope="module")
def verify_with_arm():
    """A function that returns the verdict, and asserts that Arm's verifier gives the same."""
    try:
        package = tools.find_installation().package
    except UnconvertibleError:
        pytest.skip("Arm's tosa-tools is not installed")
    library = next(package.glob("tosa_reference_model/*tosa_reference_verify_lib*"))
    verify = ctypes.CDLL(str(library)).tvf_verify_data
    verify.restype = ctypes.c_bool

    def compare_verdicts(entry, reference, bounds, actual):
        shape, code = np.array([actual.size], np.int32), CODES[entry["data_type"]]
        reference_dtype = np.float64 if entry["data_type"] in FLOATS else actual.dtype
        arrays = [None if a is None else np.array(a, reference_dtype) for a in (reference, bounds)]
        arrays.append(np.array(actual))
        tensors = [
            None
            if a is None
            else ctypes.byref(
                Tensor(
                    *(b"y", shape.ctypes.data, 1),
                    *(FLOAT64 if a.dtype == np.float64 else code, a.ctypes.data, a.nbytes),
                )
            )
            for a in arrays
        ]
        config = {"version": "1.2", "tensors": {"y": entry | {"shape": [actual.size]}}}
        arm_passes = verify(*tensors, json.dumps(config).encode())
        assert is_within_bounds(entry, reference, bounds, actual) == arm_passes, (entry, *arrays)
        return arm_passes

    return compare_verdicts


def is_within_bounds(entry, reference, bounds, actual):
    measurement = measure_errors(reference, actual, bounds, entry)
    return not (measurement.is_mismatch.any() or measurement.aggregate_violation)


def to_ordinal(values):
    if values.dtype.kind == "i":
        return values.astype(np.int64)
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & (2 ** (8 * values.itemsize - 1) - 1)), bits)


def from_ordinal(ordinals, dtype):
    if dtype.kind == "i":
        return ordinals.astype(dtype)
    bits = np.where(ordinals < 0, -ordinals + 2 ** (8 * dtype.itemsize - 1), ordinals)
    return bits.astype(f"u{dtype.itemsize}").view(dtype)


def find_boundary_values(entry, reference, bounds):
    """Yield the nearest values, then on each side the last inside and first outside the bound."""
    dtype = DTYPES[entry["data_type"]]
    nearest = reference.astype(dtype)
    info = np.iinfo if dtype.kind == "i" else ml_dtypes.finfo
    maximum = to_ordinal(np.array([info(dtype).max], dtype)) + 1
    yield nearest
    for end in maximum, -maximum - (dtype.kind == "i"):
        inside = np.clip(to_ordinal(nearest), -maximum, maximum)
        outside = np.broadcast_to(end, inside.shape)
        while (abs(outside - inside) > 1).any():
            middle = (inside + outside) // 2
            is_outside = measure_errors(reference, from_ordinal(middle, dtype), bounds, entry).is_mismatch
            inside, outside = (np.where(is_outside, inside, middle), np.where(is_outside, middle, outside))
        yield from_ordinal(inside, dtype)
        yield from_ordinal(outside, dtype)


def compare_elements(verify_with_arm, entry, reference, bounds):
    dtype = DTYPES[entry["data_type"]]
    specials = [] if dtype.kind == "i" else [0.0, -0.0, np.inf, -np.inf, np.nan]
    candidates = [np.full(reference.size, value).astype(dtype) for value in specials]
    return [
        verify_with_arm(entry, reference[index], None if bounds is None else bounds[index], actual[index])
        for actual in [*candidates, *find_boundary_values(entry, reference, bounds)]
        for index in (slice(i, i + 1) for i in range(reference.size))
    ]


def compare_tensors(verify_with_arm, entry, reference, bounds):
    """Bisect for the failure threshold of a same-sign, then an alternating, tensor-wide error."""
    dtype, verdicts = DTYPES[entry["data_type"]], []
    unit = np.nan_to_num(bounds, posinf=0) * float(ml_dtypes.finfo(dtype).eps) / 2
    for step in unit, unit * np.resize([1, -1], unit.size):
        low, high = 0.0, 8.0 * entry["dot_product_info"]["ksb"]
        for _ in range(20):
            scale = (low + high) / 2
            is_inside = is_within_bounds(entry, reference, bounds, (reference + scale * step).astype(dtype))
            low, high = (scale, high) if is_inside else (low, scale)
        for scale in low, high:
            actual = (reference + scale * step).astype(dtype)
            verdicts.append(verify_with_arm(entry, reference, bounds, actual))
    return verdicts


def make_entry(mode, info, tosa_type):
    return {"mode": mode, "data_type": tosa_type} | ({f"{mode.lower()}_info": info} if info else {})


@pytest.mark.parametrize("tosa_type", FLOATS)
@pytest.mark.parametrize(("mode", "info"), RULES, ids=str)
def test_float_bounds_match_arm(verify_with_arm, mode, info, tosa_type):
    finfo, rng = ml_dtypes.finfo(DTYPES[tosa_type]), np.random.default_rng(0)
    largest, min_normal, eps = float(finfo.max), float(finfo.smallest_normal), float(finfo.eps)
    values = [0, 1, 1 - eps / 4, 1.7, 33.3, np.inf, np.nan, 1e-310, min_normal, min_normal * 0.3]
    values += [min_normal * eps * 0.4, min_normal * 1.01, largest, largest * (1 + eps / 8), largest * 0.97, largest * 4]
    reference = np.array(values + [-value for value in values], np.float64)
    bounds = None
    if mode in ("ABS_ERROR", "PRECOMPUTED", "FP_SPECIAL", "DOT_PRODUCT"):
        size = np.nan_to_num(abs(reference), nan=1, posinf=1)
        choices = [size * rng.uniform(1, 1.2, size.size), rng.uniform(0, 9, size.size)]
        choices += [np.full(size.size, special) for special in (0, np.inf, np.nan)]
        reference, bounds = np.tile(reference, len(choices)), np.concatenate(choices)
    if mode == "FROM_BLOCK":
        reference = reference[abs(reference) != 1e-310]  # no value times a scale is that small
        scales = [2.0**-127, 2.0**-9, 1, 2.0**20]
        reference, bounds = np.tile(reference, len(scales)), np.repeat(scales, reference.size)
    verdicts = compare_elements(verify_with_arm, make_entry(mode, info, tosa_type), reference, bounds)
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize("tosa_type", FLOATS[:3])
@pytest.mark.parametrize("data_set", range(-1, 6))
def test_dot_product_bias_and_variance_bounds_match_arm(verify_with_arm, data_set, tosa_type):
    reference = np.random.default_rng(1).uniform(-4, 4, 200)
    entry = make_entry("DOT_PRODUCT", {"s": data_set, "ksb": 60}, tosa_type)
    assert compare_tensors(verify_with_arm, entry, reference, abs(reference) + 1) == [True, False] * 2


@pytest.mark.parametrize(
    ("tosa_type", "unsigned"), [("INT8", False), ("INT8", True), ("INT16", False), ("INT16", True), ("INT32", False)]
)
def test_inexact_rescale_bounds_match_arm(verify_with_arm, tosa_type, unsigned):
    dtype = DTYPES[tosa_type]
    maximum = np.iinfo(dtype).max
    low = np.array([0, 5, -1, -7, maximum, maximum - 1, -maximum - 1])
    high = (low + [0, 1, 1, 2, 1, 1, 0]).astype(dtype)  # noqa: RUF005
    entry = make_entry("RESCALE_INEXACT", {"unsigned_data": unsigned}, tosa_type)
    verdicts = [
        verify_with_arm(entry, low[i : i + 1].astype(dtype), high[i : i + 1], (low[i : i + 1] + d).astype(dtype))
        for i in range(low.size)
        for d in range(-2, 4)
    ]
    assert set(verdicts) == {True, False}


def test_corpus_verdicts_match_arm(verify_with_arm):
    verdicts, rng = [], np.random.default_rng(2)
    for source in discover_sources([str(get_corpus_directory("tosa-1.0"))]):
        for lazy_case in source.list_cases(ConversionOptions()):
            case = lazy_case.convert()
            for output in () if case.ruling else case.outputs:
                if output.rule.mode != "tosa":
                    continue
                entry, reference = output.rule.params, output.values.reshape(-1)
                bounds = None if output.bounds is None else output.bounds.reshape(-1)
                if entry["data_type"] in FLOATS:
                    reference = reference.astype(np.float64)
                verdicts.append(verify_with_arm(entry, reference, bounds, reference.astype(output.dtype)))
                if entry["mode"] == "DOT_PRODUCT":
                    verdicts += compare_tensors(verify_with_arm, entry, reference, bounds)
                indices = rng.integers(0, reference.size, 4)
                bounds = None if bounds is None else bounds[indices]
                verdicts += compare_elements(verify_with_arm, entry, reference[indices], bounds)
    print(f"{verdicts.count(True)} passes and {verdicts.count(False)} failures agree")
    assert min(verdicts.count(True), verdicts.count(False)) > 10_000


@pytest.mark.parametrize("tosa_type", schema.BLOCK_SCALED.values())
def test_block_and_scale_verdicts_match_arm(verify_with_arm, tmp_path, tosa_type):
    dtype, unit = DTYPES[tosa_type], 64 if tosa_type == "MXINT8" else 1
    all_values = np.arange(2 ** dtypes.get_bit_width(dtype), dtype=np.uint8).view(dtype)
    ulp = {"mode": "ULP", "ulp_info": {"ulp": 1}, "block_size": 32}
    entries = {
        "y": ulp | {"data_type": tosa_type, "shape": [32], "scale_tensor_name": "s"},
        "s": ulp | {"data_type": "FP8UE8M0", "shape": [1]},
    }
    descriptor = {"ofm_name": ["y", "s"], "ofm_file": ["y.npy", "s.npy"]}
    write_case(tmp_path, b"", meta={"compliance": {"version": "1.2", "tensors": entries}}, **descriptor)
    command = [tools.find_installation().package / "bin/tosa_verify", "--test_desc", "desc.json"]
    command += ["--ofm_name", "y"]
    command += ["--imp_result_file", "y.npy,s.npy", "--ref_result_file", "ref-y.npy,ref-s.npy"]
    rng, verdicts = np.random.default_rng(3), []
    for _ in range(50):
        value = rng.choice([0, 0.01, 0.3, 1, 1.99, 2.02, 7.4, 29, 470, np.nan]) * rng.choice([1, -1])
        scale, actual_scale = (np.nan, 1) if np.isnan(value) else (4, rng.choice([1, 2, 4, 4, 8, 16]))
        distance = abs(all_values.astype(float) - np.nan_to_num(value * unit * scale / actual_scale))
        actual = [
            all_values[np.argsort(distance)[rng.integers(4)]].repeat(32),
            np.array([actual_scale], DTYPES["FP8UE8M0"]),
        ]
        outputs = [
            ExpectedOutput("y", dtype, (32,), np.full(32, value * unit), AccuracyRule("tosa", entries["y"])),
            ExpectedOutput("s", actual[1].dtype, (1,), np.array([scale], float), AccuracyRule("tosa", entries["s"])),
        ]
        for (name, entry), output, actual_values in zip(entries.items(), outputs, actual, strict=True):
            np.save(tmp_path / f"ref-{name}.npy", output.values / (unit if name == "y" else 1))
            (tmp_path / f"{name}.npy").write_bytes(reference_model._serialize_npy(actual_values, entry["data_type"]))
        arm_passes = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
        passes = not any(map(compare_output, apply_actual_scales(outputs, actual), actual, strict=True))
        assert passes == arm_passes, (value, scale, actual[0][0], actual_scale)
        verdicts.append(passes)
    assert set(verdicts) == {True, False}
