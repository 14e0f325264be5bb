import numpy as np
import pytest
from onnx.numpy_helper import from_array

from one_node import f32, run_node
from onnx_cases.graph import maps

ML = {"domain": "ai.onnx.ml", "opset": 5}


def test_array_feature_extractor_and_binarizer_values():
    assert run_node("ArrayFeatureExtractor", f32([[1, 2, 3]]), [2, 0], **ML).encloses_values([[3, 1]])
    assert run_node("Binarizer", f32([1, 1.5, 2]), threshold=1.5, **ML).encloses_values([0, 0, 1])
    assert run_node("Binarizer", [-2, -1], threshold=-1.5, **ML).encloses_values([0, 1])


def test_the_last_duplicate_key_takes_precedence_and_nan_matches_nan():
    table = {"keys_floats": [1.0, np.nan, 1.0], "values_int64s": [5, 6, 7]}
    assert run_node("LabelEncoder", f32([1, np.nan, 2]), **table, **ML).encloses_values([7, 6, -1])


@pytest.mark.parametrize(
    ("aggregate", "expected"), list(enumerate([[5.5, 11, 10.5], [11, 22, 21], [1, 2, 1], [10, 20, 20]]))
)
def test_tree_ensemble_aggregates_its_trees(aggregate, expected):
    """One tree tests x <= 1, which is true for NaN, and the other tests whether x is 1 or 3."""
    y = run_node(
        "TreeEnsemble", f32([[1], [2], [np.nan]]), aggregate_function=aggregate, n_targets=1,
        tree_roots=[0, 1], nodes_modes=from_array(np.uint8([0, 6])), nodes_featureids=[0, 0],
        nodes_splits=from_array(f32([1, 0])), membership_values=from_array(f32([1, 3, np.nan])),
        nodes_missing_value_tracks_true=[1, 0], nodes_truenodeids=[0, 2], nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 3], nodes_falseleafs=[1, 1], leaf_targetids=[0] * 4,
        leaf_weights=from_array(f32([1, 2, 10, 20])), **ML,
    )  # fmt: skip
    assert y.encloses_values(f32(expected)[:, None])


ML3 = {"domain": "ai.onnx.ml", "opset": 3}
CONTRIB = {"domain": "com.microsoft", "opset": 1}


def make_stump(prefix, votes):
    """Return the attributes of one tree that tests x <= 0. `votes` has (leaf, target, weight), with leaves 1 and 2."""
    leaves, targets, weights = map(list, zip(*votes, strict=True))
    return {
        "nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0] * len(votes), f"{prefix}_nodeids": leaves, f"{prefix}_ids": targets,
        f"{prefix}_weights": weights, **ML3,
    }  # fmt: skip


def assert_tight(output, expected, tolerance=1e-5):
    assert not output.undefined_flags.any()
    np.testing.assert_allclose([output.low, output.high], [expected] * 2, atol=tolerance)


def test_a_regressor_adds_base_values_to_targets_without_votes():
    attributes = make_stump("target", [(1, 0, 1.0), (2, 1, 2.0)])
    y = run_node("TreeEnsembleRegressor", f32([[0], [np.nan]]), n_targets=2, base_values=[10.0, 20.0], **attributes)
    assert_tight(y, [[11, 20], [10, 22]])


@pytest.mark.parametrize(
    ("votes", "post_transform", "labels", "scores"),
    [
        ([(1, 0, 0.25), (2, 0, 0.75)], "NONE", [4, 7], [[0.75, 0.25], [0.25, 0.75]]),
        ([(1, 0, -0.25), (2, 0, 0.25)], "NONE", [4, 7], [[0.25, -0.25], [-0.25, 0.25]]),
        ([(1, 0, 0.25), (2, 0, 2.5)], "LOGISTIC", [7, 7], [[0.437823, 0.562177], [0.075858, 0.924142]]),
        ([(1, 0, 3.0), (1, 1, 1.0), (2, 1, 1.0)], "NONE", [4, 7], [[3, 1], [0, 1]]),
    ],
)
def test_each_encoding_of_a_binary_tree_classifier(votes, post_transform, labels, scores):
    label, y = run_node(
        "TreeEnsembleClassifier", f32([[-1], [1]]), outputs=2, classlabels_int64s=[4, 7],
        post_transform=post_transform, **make_stump("class", votes),
    )  # fmt: skip
    assert_tight(label, labels)
    assert_tight(y, scores)


def test_an_integer_feature_may_be_rounded_across_a_threshold():
    attributes = make_stump("target", [(1, 0, 1.0), (2, 0, 2.0)]) | {"nodes_values": [2.0**24, 0.0, 0.0]}
    y = run_node("TreeEnsembleRegressor", [[2**24], [2**24 + 1], [2**24 + 2]], n_targets=1, **attributes)
    assert (y.low.ravel().tolist(), y.high.ravel().tolist()) == ([1, 1, 2], [1, 2, 2])


def test_only_tied_classes_are_accepted_as_the_label():
    label, _ = run_node(
        "LinearClassifier", f32([[1], [-1]]), outputs=2, classlabels_ints=[0, 1, 2], coefficients=[1.0, 1.0, -1.0],
        intercepts=[0.0] * 3, **ML3,
    )  # fmt: skip
    assert (label.low.tolist(), label.high.tolist()) == ([0, 2], [1, 2])


@pytest.mark.parametrize(
    ("post_transform", "x", "expected"),
    [("SOFTMAX_ZERO", [1, 0, 1], [0.5, 0, 0.5]), ("PROBIT", [0.5, 0.975, 0.158655], [0, 1.959964, -1])],
)
def test_post_transforms(post_transform, x, expected):
    identity = np.eye(3).ravel().tolist()
    y = run_node("LinearRegressor", f32([x]), targets=3, coefficients=identity, post_transform=post_transform, **ML3)
    assert_tight(y, [expected], 2e-5)


@pytest.mark.parametrize(
    ("kernel_type", "kernel"), [("LINEAR", 11), ("POLY", 6.5**2), ("RBF", np.exp(-4)), ("SIGMOID", np.tanh(6.5))]
)
def test_svm_kernels(kernel_type, kernel):
    y = run_node(
        "SVMRegressor", f32([[1, 2]]), n_supports=1, support_vectors=[3.0, 4.0], coefficients=[0.5], rho=[1.0],
        kernel_type=kernel_type, kernel_params=[0.5, 1.0, 2.0], **ML3,
    )  # fmt: skip
    assert_tight(y, [[kernel / 2 + 1]], 1e-4)


def test_svm_probabilities_recover_those_that_the_pairs_are_consistent_with():
    p = np.array([0.6, 0.3, 0.1])
    log_odds = [np.log(p[i] / p[j]) for i, j in ((0, 1), (0, 2), (1, 2))]
    label, y = run_node(
        "SVMClassifier", f32([[0]]), outputs=2, classlabels_ints=[5, 6, 7], vectors_per_class=[1, 1, 1],
        support_vectors=[1.0] * 3, coefficients=[1.0] * 6, rho=log_odds, prob_a=[-1.0] * 3, prob_b=[0.0] * 3, **ML3,
    )  # fmt: skip
    assert_tight(label, [5])
    assert_tight(y, [p], 0.005)
    assert y.encloses_values([p])


def test_feature_operators():
    assert_tight(run_node("Normalizer", f32([[-4, 2], [0, 0]]), **ML3), [[-2, 1], [0, 0]])
    assert_tight(run_node("Normalizer", np.int32([300_000, 400_000]), norm="L2", **ML3), [0.6, 0.8])
    assert_tight(run_node("Scaler", [[3, 5]], offset=[1.0, 2.0], scale=[0.5, 2.0], **ML3), [[1, 6]])
    imputation = {"replaced_value_float": np.nan, "imputed_value_floats": [7.0, 8.0]}
    assert_tight(run_node("Imputer", f32([[[1, np.nan]]]), **imputation, **ML3), [[[1, 8]]])
    assert_tight(run_node("OneHotEncoder", f32([-1.5, 9]), cats_int64s=[3, -1], **ML3), [[0, 1], [0, 0]])
    assert_tight(run_node("FeatureVectorizer", [1, 2], [3], **ML3), [[1, 2, 3]])
    categories = {"cats_int64s": [4, 2], "cats_strings": ["a", "b"]}
    assert run_node("CategoryMapper", [2, 3], **categories, **ML3).value.tolist() == ["b", "_Unused"]


def test_operators_on_maps():
    x = maps.encode_map(np.array([3, 1]), f32([0.1, 2]))
    assert_tight(run_node("DictVectorizer", x, int64_vocabulary=[3, 9, 1], **ML3), [[0.1, 0, 2]])
    assert_tight(run_node("CastMap", x, **ML3), [[2, 0.1]])
    assert_tight(run_node("CastMap", x, map_form="SPARSE", max_map=4, cast_to="TO_INT64", **ML3), [[0, 2, 0, 0]])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"separators": [" ", ","], "mincharnum": 2}, [["ab", "cd"], ["#", "#"]]),
        ({"tokenexp": "a|ab", "mark": 1}, [["\x02", "ab", "\x03"], ["\x02", "\x03", "#"]]),
    ],
)
def test_tokenizer(attributes, expected):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    assert run_node("Tokenizer", np.array(["ab,é cd", ""], object), **attributes, **CONTRIB).value.tolist() == expected


def test_murmur_hash_matches_published_vectors():
    keys = np.array(["", "test", "Hello, world!"], object)
    assert run_node("MurmurHash3", keys, **CONTRIB).value.tolist() == [0, 0xBA6BD213, 0xC0363E43]


def test_cdist_encloses_both_float32_formulas():
    rng = np.random.default_rng(0)
    for offset in 0, 100:
        a, b = f32(rng.normal(offset, 1, (2, 9, 20)))
        y = run_node("CDist", a, b, **CONTRIB)
        direct = np.square(a[:, None] - b).sum(-1)
        assert y.encloses_values(direct) and y.encloses_values((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T)
        assert offset or not y.accepts_values(direct * 1.001).any()
