"""`suite:large` covers every threshold, shows one dropped term, and accepts inexact algorithms."""

import os
import re
import runpy
import sys

import numpy as np
import onnx
import pytest

from onnx_cases.generate.large import huge
from onnx_cases.generate.large.sweep import SWEEPS
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.suite import list_entries
from onnx_cases.limits import ConversionOptions
from onnx_cases.oracle.evaluate import compute_output_arrays
from onnx_cases.sources import suite_registry
from onnx_crosscheck import CannotRun
from onnx_crosscheck.check.accuracy import compare_output, compute_mismatch_mask
from support import ROOT, run_rows

# Random values, strings, containers, and aliases of operators that the suite has.
OMITTED_OPERATORS = """
    Bernoulli Constant ImageDecoder Multinomial Optional OptionalGetElement OptionalHasElement RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike RegexFullMatch Scatter SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Upsample
"""
# The value that makes a term have no effect, if it is not 0.
IDENTITY_ELEMENTS = {"Softmax": -4096, "LogSoftmax": -4096, "ReduceLogSumExp": -4096, "Attention": -4096}


def list_large_entries(options="seed=3"):
    return suite_registry.make_generated_source(f"suite:large,{options}").read(ConversionOptions())


def generate_cases(pattern):
    cases = [entry.convert() for entry in list_large_entries() if re.search(pattern, entry.name)]
    assert cases
    return cases


def is_dropped_term_detected(case, threshold):
    """Remove the last term along the long axis, and compare the output elements of the other terms."""
    name = list(case.inputs)[case.operators == ["Attention"]]
    array, expected = case.inputs[name].copy(), case.outputs[0]
    axis = next(axis for axis, size in enumerate(array.shape) if size > threshold)
    last_term = np.moveaxis(array, axis, 0)[-1]
    (last_term[..., :1] if case.operators == ["Attention"] else last_term)[...] = IDENTITY_ELEMENTS.get(
        case.operators[0], 0
    )
    actual = compute_output_arrays(onnx.load_from_string(case.model), case.inputs | {name: array})[0]
    is_mismatch = compute_mismatch_mask(expected, actual).reshape(actual.shape)
    if actual.shape == array.shape:
        is_mismatch = np.moveaxis(is_mismatch, axis, 0)[:-1]
    return is_mismatch.any()


def test_every_dimension_of_every_operator_passes_each_threshold():
    names = {re.sub(r"-\d+ \w+| #0", "", entry.name) for entry in list_large_entries()}
    assert load_generators().keys() - {op_type for op_type, _ in SWEEPS} == set(OMITTED_OPERATORS.split())
    for (op_type, variant), sweep in SWEEPS.items():
        for dimension in sweep.dimensions:
            for threshold in (256, 1024, 4096, 65536):
                name = " ".join(filter(None, [op_type, variant, f"{dimension}>{threshold}"]))
                assert (name in names) == (threshold <= sweep.max_thresholds.get(dimension, 65536))


def test_the_first_case_of_each_operator_is_valid_and_reproducible():
    entries = list_large_entries()[: len({op_type for op_type, _ in SWEEPS})]
    assert len({entry.operator for entry in entries}) == len(entries)
    for entry in entries:
        case = entry.convert()
        assert (case.ruling, case.is_production) == (None, True), entry.name
        onnx.checker.check_model(case.model, full_check=True)
    assert entries[-1].convert().model == case.model


@pytest.mark.parametrize("threshold", [4096, 65536])
def test_one_dropped_term_is_a_mismatch(threshold):
    op_types = "ReduceSum|ReduceMean|ReduceL2|Softmax|LayerNormalization|InstanceNormalization|MatMul|Conv"
    dimensions = "last axis length|length|width|inner|pointwise channels"
    pattern = rf"^({op_types})-\d+ b?float\d+ ({dimensions})>{threshold} "
    cases = [case for case in generate_cases(pattern) if not re.match(r"Conv\S+ \w+ width", case.name)]
    assert len(cases) > 15
    assert [case.name for case in cases if not is_dropped_term_detected(case, threshold)] == []


def test_a_mean_of_rounded_quotients_is_accepted():
    for case in generate_cases(r"^ReduceMean\S+ b?float\d+ last axis length>(1024|4096) "):
        (x, *_), (expected,) = case.inputs.values(), case.outputs
        quotients = x * np.array(1 / x.shape[1], x.dtype)
        actual = np.add.accumulate(quotients, 1, x.dtype)[:, -1]
        assert not compare_output(expected, actual.reshape(expected.shape)), case.name


def test_a_convolution_by_fft_is_accepted():
    for case in generate_cases(r"^Conv-\S+ float32 1-D (length|kernel)>(256|1024) "):
        model, (expected,) = onnx.load_from_string(case.model), case.outputs
        arrays = case.inputs | {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        (node,) = model.graph.node
        x, w, *bias = (arrays[name] for name in node.input)
        spectra = np.fft.rfft(x, 4096)[:, None] * np.fft.rfft(w, 4096).conj()
        (stride,) = onnx.helper.get_node_attr_value(node, "strides")
        actual = np.fft.irfft(spectra.sum(2))[..., : x.shape[2] - w.shape[2] + 1 : stride]
        actual = actual + bias[0][:, None] if bias else actual
        assert actual.dtype == np.float32 and not np.array_equal(actual, expected.values)
        assert not compare_output(expected, actual), case.name


def test_one_lost_update_of_a_contended_scatter_is_a_mismatch():
    (case,) = generate_cases("^ScatterND-18 float32 histogram")
    (expected,) = case.outputs
    assert compare_output(expected, expected.values - np.eye(4, 1, dtype=np.float32))


def test_the_sampled_rows_of_a_huge_case_are_those_of_the_full_tensor():
    for entry in list_entries(list(huge.list_families(threshold_bits=11)), None, 0, "large", "suite:large", "large"):
        case = entry.convert()
        onnx.checker.check_model(case.model, full_check=True)
        assert case.inputs["column"].size * case.inputs["row"].size > 2**11
        model = onnx.load_from_string(case.model)
        assert not compare_output(case.outputs[0], compute_output_arrays(model, case.inputs)[0]), case.name
        # An index that wraps at the threshold reads the first rows instead of the last.
        column = case.inputs["column"].copy()
        column[-7:] = column[:7]
        assert compare_output(case.outputs[0], compute_output_arrays(model, case.inputs | {"column": column})[0])


def test_huge_cases_are_optional_and_stay_small():
    entries = list_large_entries("huge=1")
    assert len(entries) == len(list_large_entries("huge=0")) + len(list(huge.list_families()))
    case = entries[0].convert()
    assert case.inputs["column"].size * case.inputs["row"].size > 2**31 > 1000 * case.byte_count
    with pytest.raises(CannotRun, match="huge must be an integer from 0 to 1"):
        run_rows("suite:large,huge=2")


def test_the_oracle_passes_and_an_off_by_one_runtime_fails(scripted):
    rows = run_rows("suite:large,cases=5", "oracle", f"{scripted},always=incorrect", types="float32", jobs=1, repeat=1)
    assert {row.verdict for row in rows if row.runtime == "oracle"} == {"pass"}
    verdicts = [row.verdict for row in rows if row.runtime == "scripted" and row.verdict != "unsupported"]
    assert verdicts.count("pass") < len(verdicts) / 4


def test_the_mutation_benchmark_kills_a_mutant_on_the_first_case_past_its_threshold(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    benchmark = runpy.run_path(str(ROOT / "tools" / "mutation_benchmark.py"))
    mutants = benchmark["load_mutants"]()
    assert len({mutant.op_type for mutant in mutants.values()}) >= 30
    mutant = mutants["ReduceMax: the tree reduction over 1,024 terms assumes a power of two"]
    case = benchmark["find_killing_case"](mutant, 0, lambda entry: entry.convert())
    assert case.name == "ReduceMax-20 float32 last axis length>1024 #0"
