import numpy as np
import pytest

from one_node import run_node


def make_strings(*values):
    return np.array(values, object)


def test_concatenation_broadcasts():
    y = run_node("StringConcat", make_strings(["a"], ["é"]), make_strings("", "b"))
    assert y.value.tolist() == [["a", "ab"], ["é", "éb"]]


@pytest.mark.parametrize(
    ("attributes", "expected", "counts"),
    [
        ({}, [["a,,b", "c"], ["d", ""]], [2, 1]),
        ({"delimiter": ","}, [[" a", "", "b\t c"], ["d", "", ""]], [3, 1]),
        ({"delimiter": ",", "maxsplit": 1}, [[" a", ",b\t c"], ["d", ""]], [2, 1]),
    ],
)
def test_string_split_applies_delimiter_and_maxsplit(attributes, expected, counts):
    y, z = run_node("StringSplit", make_strings(" a,,b\t c", "d"), outputs=2, **attributes)
    assert (y.value.tolist(), z.value.tolist()) == (expected, counts)
    assert not (y.undefined_flags.any() or z.undefined_flags.any())


def test_ambiguous_string_splits_are_unspecified():
    assert run_node("StringSplit", make_strings("", "a"), delimiter=",", outputs=2)[1].undefined_flags.tolist() == [
        1,
        0,
    ]
    assert run_node("StringSplit", make_strings("a b "), maxsplit=1, outputs=2)[0].undefined_flags.tolist() == [[0, 1]]
    assert run_node("StringSplit", make_strings("a\N{NO-BREAK SPACE}b"), outputs=2)[0].is_unknown


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"stopwords": ["the"], "case_change_action": "UPPER"}, ["ZOË"]),
        ({"stopwords": ["the"], "is_case_sensitive": 1}, ["The", "Zoë"]),
        ({"stopwords": ["THE", "zoë"]}, [""]),
    ],
)
def test_string_normalizer_removes_stopwords_and_changes_case(attributes, expected):
    y = run_node("StringNormalizer", make_strings(["The", "Zoë"]), **attributes)
    assert y.encloses_values(make_strings(expected))


def test_a_locale_dependent_case_change_is_unspecified():
    upper = {"case_change_action": "UPPER"}
    assert run_node("StringNormalizer", make_strings("ß", "i"), **upper).undefined_flags.tolist() == [True, False]
    assert run_node("StringNormalizer", make_strings("1", "i"), locale="tr_TR", **upper).undefined_flags.tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize(("pattern", "expected"), [(r"\w+", [1, 0, 0]), (r"\pL+", [1, 1, 0]), ("a|ab$", [1, 0, 0])])
def test_patterns_use_re2_syntax(pattern, expected):
    assert run_node("RegexFullMatch", make_strings("ab", "é", "ab\n"), pattern=pattern).value.tolist() == expected


def test_a_pattern_that_re2_rejects_is_illegal():
    assert run_node("RegexFullMatch", make_strings("aa"), pattern=r"(a)\1").is_unknown


@pytest.mark.parametrize(
    ("mode", "skips", "expected"),
    [("TF", 0, [1, 0, 3]), ("TF", 1, [2, 0, 3]), ("IDF", 1, [10, 0, 0.5]), ("TFIDF", 1, [20, 0, 1.5])],
)
def test_weights_follow_the_pool_and_skips_count_no_unigram_twice(mode, skips, expected):
    y = run_node(
        "TfIdfVectorizer", [7, 7, 8, 7], mode=mode, min_gram_length=1, max_gram_length=2,
        max_skip_count=skips, pool_int64s=[7, 7, 8], ngram_counts=[0, 1], ngram_indexes=[2, 0],
        weights=[0.5, 10.0],
    )  # fmt: skip
    assert y.encloses_values(expected) and y.value.tolist() == expected
