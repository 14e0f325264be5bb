"""`suite:contrib`, and the table of signatures behind it."""

import itertools
import runpy

import numpy as np
import onnx
import pytest

from onnx_cases.generate import contrib
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.suite import list_entries
from onnx_cases.graph import schemas
from support import ROOT


def test_the_table_of_schemas_matches_the_release_that_it_describes():
    if not pytest.importorskip("onnxruntime").__version__.startswith("1.32."):
        pytest.skip("the table describes onnxruntime 1.32")
    tool = runpy.run_path(str(ROOT / "tools/contrib_schema_table.py"))
    assert schemas.CONTRIB_TABLE_PATH.read_text("utf-8") == tool["render_table"]()


def test_the_operator_in_the_default_domain_belongs_only_to_this_suite():
    assert "SimplifiedLayerNormalization" in {family.operator for family in contrib.list_families()}
    assert "SimplifiedLayerNormalization" not in load_generators()


def test_every_family_generates_a_case():
    for family in contrib.list_families():
        if "large" in family.name and family.dtype != "float32":
            continue
        case = list_entries([family], 1, 0, "key", "source", "contrib")[0].convert()
        assert case.model, f"{family.name}: {case.ruling}"
        assert [node.op_type for node in onnx.load_from_string(case.model).graph.node] == [family.operator]


def test_matmul_nbits_is_generated_with_every_width_and_large_blocks():
    (family,) = (f for f in contrib.list_families() if f.name == "com.microsoft.MatMulNBits-1 float32")
    entries = list_entries([family], 60, 0, "key", "source", "contrib")
    nodes = [onnx.load_from_string(entry.convert().model).graph.node[0] for entry in entries]
    attributes = {(attribute.name, attribute.i) for node in nodes for attribute in node.attribute}
    assert attributes >= {("bits", 2), ("bits", 8), ("block_size", 16), ("block_size", 512), ("accuracy_level", 4)}


def generate_session(op_type):
    (family,) = (f for f in contrib.list_families() if f.name == f"com.microsoft.{op_type}-1 float32 #session")
    case = list_entries([family], 1, 0, "key", "source", "contrib")[0].convert()
    assert case.family == f"com.microsoft.{op_type}-1 float32"
    return case.input_sets


def test_matmul_nbits_runs_several_row_counts_in_one_session():
    assert {x.shape[1] for inputs, _ in generate_session("MatMulNBits") for x in inputs.values()} >= {1, 2, 17, 130}


def test_each_attention_step_takes_the_previous_cache():
    input_sets = generate_session("GroupQueryAttention")
    is_continued = [
        any(np.array_equal(x, previous.outputs[1].values) for x in step.inputs.values())
        for previous, step in itertools.pairwise(input_sets)
    ]
    assert is_continued == [True] * (len(input_sets) - 3) + [False, True]
