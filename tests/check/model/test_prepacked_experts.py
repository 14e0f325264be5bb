"""A model whose QMoE weights may be in the layout of a provider."""

import numpy as np
import pytest

from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_scale_rewrite,
    parse_model,
)


@pytest.mark.parametrize(("attribute", "verdict"), [("", "unverified"), (", weights_prepacked = 0", "mismatch")])
def test_another_result_is_a_mismatch_only_for_raw_weights(tmp_path, attribute, verdict):
    graph = f"""g (float16[3, 16] x, float16[3, 2] logits) => (float16[3, 16] y, float16[3, 16] hidden) {{
        hidden = Relu(x)
        y = com.microsoft.QMoE<activation_type = "swiglu", swiglu_fusion = 1, normalize_routing_weights = 1{attribute}>
            (hidden, logits, w1, s1, "", w2, s2) }}"""
    codes, scales = np.random.default_rng(0).integers(0, 256, (2, 32, 8), np.uint8), np.full((2, 32), 0.05, np.float16)
    case = load_case(parse_model(graph, w1=codes, s1=scales, w2=codes[:, :16], s2=scales[:, :16]), tmp_path)
    row = check_case(disable_additional_sets(case), inject=make_bug_injector(make_scale_rewrite(-3.0, "QMoE")))
    assert row.verdict == verdict and "QMoE" in row.detail
