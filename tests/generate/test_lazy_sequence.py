"""A generated suite maps an index to a case without listing the other cases."""

import subprocess
import sys
import tracemalloc
from random import Random

import pytest

from onnx_cases.generate import suite
from onnx_cases.limits import ConversionOptions
from onnx_cases.sources import suite_registry


def list_by_sorting(families, end_time):
    keys = [
        (number / family.weight if number else first_time, index, number)
        for index, family in enumerate(families)
        for first_time in [0 if family.has_priority else 1 / 20 / max(family.weight, 1)]
        for number in range(int(end_time * family.weight) + 1)
    ]
    return [f"{index} #{number}" for time, index, number in sorted(keys) if time < end_time]


@pytest.mark.parametrize("seed", range(20))
def test_cases_are_sorted_by_time_then_by_family(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(suite, "_BLOCK_SIZE", random.choice([1, 7, 64]))
    weights = [0.01, 0.35, 1, 2, 3, 7.5, 40, random.uniform(0, 9)]
    families = [
        suite.CaseFamily(str(index), random.choice(weights), random.random() < 0.3, None, ())
        for index in range(random.randint(1, 25))
    ]
    for end_time in 1, 5:
        expected = list_by_sorting(families, end_time)
        entries = suite.list_entries(families, None if end_time == 1 else len(expected), 0, "", "", "")
        assert [entry.name for entry in entries] == expected
        assert [entry.name for entry in entries[2::3]] == expected[2::3]
        assert entries[-1].name == expected[-1]


def test_memory_does_not_grow_with_the_case_count():
    suite_registry.make_generated_source("suite:graphs,cases=1").read(ConversionOptions())
    tracemalloc.start()
    try:
        entries = suite_registry.make_generated_source("suite:graphs,cases=10000000").read(ConversionOptions())[1::3]
        ids = {entry.id for entry in entries[::100_000]}
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(entries), len(ids)) == (3_333_333, 34)
    assert peak_bytes < 16 << 20


def test_discovery_imports_neither_numpy_nor_onnx(tmp_path):
    (tmp_path / "model.onnx").touch()
    code = (
        "import sys, onnx_crosscheck.schedule.run as run\n"
        "print(len(run.find_sources(sys.argv[1:])), {'numpy', 'onnx'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path, "suite:ops"], text=True)
    assert output.strip() == "2 set()"
