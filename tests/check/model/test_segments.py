"""The order of the comparisons of a segmented model, and its segmentation after a remeasurement."""

import numpy as np
import onnx
import pytest

from check.model.accumulators import make_runtime, sum_sequentially
from check.model.model_helpers import (
    CORRECT_RUNTIME,
    check_with_runtime,
    disable_additional_sets,
    load_case,
    make_weights,
    map_outputs,
    parse_model,
)


def test_a_segment_mismatch_takes_precedence_over_the_unmodified_model(tmp_path):
    layers = " ".join(f"h{i} = MatMul(x{i}, w) x{i + 1} = Sin(h{i})" for i in range(8))
    graph = f"g (float16[8, 8] x0) => (float16[8, 8] x8) {{ {layers} }}"
    case = load_case(parse_model(graph, w=4 * make_weights(8, 8).astype(np.float16)), tmp_path, repeat=1)
    segmented_models = []

    def run_job(job):
        if job.model == case.model:
            return map_outputs(CORRECT_RUNTIME(job), np.ravel)
        segmented_models.extend([job.model] * (b"afresh" in job.model))
        is_first_segmented = segmented_models[:1] == [job.model]
        return map_outputs(CORRECT_RUNTIME(job), np.negative) if is_first_segmented else CORRECT_RUNTIME(job)

    row = check_with_runtime(disable_additional_sets(case), run_job)
    assert row.verdict == "mismatch" and "elements differ" in row.detail, row.detail


@pytest.mark.parametrize("other_op", ["Neg", "RandomUniformLike"], ids=["unsegmented", "segmented"])
@pytest.mark.parametrize(
    ("is_noisy", "has_bug", "verdict"), [(False, True, "agree"), (True, False, "agree"), (True, True, "mismatch")]
)
def test_a_wider_tolerance_gives_shorter_segments(tmp_path, other_op, is_noisy, has_bug, verdict):
    """The bug is only in segmented models, and only the worst-case rounding error makes a segment necessary."""
    graph = f"""g (float16[2, 2048] x) => (float16[2, 8] y, float16[2, 2048] z) {{
        a = Abs(x) h = MatMul(a, w) n = Neg(h) m = MatMul(n, v) y = Neg(m) z = {other_op}(x) }}"""
    weights = {"w": np.abs(make_weights(2048, 8)), "v": make_weights(8, 8)}
    model = parse_model(graph, **{name: array.astype(np.float16) for name, array in weights.items()})
    run_sequentially = make_runtime(sum_sequentially)

    def run_job(job):
        is_isolated = len(onnx.load_from_string(job.model).graph.node) == 1
        job_result = run_sequentially(job) if is_noisy and not is_isolated else CORRECT_RUNTIME(job)
        return map_outputs(job_result, np.negative) if has_bug and b"afresh" in job.model else job_result

    assert check_with_runtime(disable_additional_sets(load_case(model, tmp_path, repeat=1)), run_job).verdict == verdict
