import numpy as np
import pytest
from ml_dtypes import bfloat16

from one_node import f32, run_node


def split_complex(values):
    values = np.asarray(values, np.complex128)
    return f32(np.stack([values.real, values.imag], -1))[None]


RAMP = f32([[[1], [2], [3], [4]]])


@pytest.mark.parametrize(
    ("length", "attributes", "expected"),
    [
        (None, {}, [10, -2 + 2j, -2, -2 - 2j]),
        (None, {"onesided": 1}, [10, -2 + 2j, -2]),
        (None, {"inverse": 1}, [2.5, -0.5 - 0.5j, -0.5, -0.5 + 0.5j]),
        (2, {}, [3, -1]),
    ],
)
def test_dft(length, attributes, expected):
    assert run_node("DFT", RAMP, length, **attributes).encloses_values(split_complex(expected))


def test_an_inverse_onesided_dft_gives_the_real_signal_and_ignores_extra_bins():
    assert run_node("DFT", split_complex([10, -2 + 2j, -2]), inverse=1, onesided=1).encloses_values(RAMP)
    assert run_node("DFT", split_complex([10, -2 + 2j, -2, 99]), 4, inverse=1, onesided=1).encloses_values(RAMP)


def test_the_default_axis_changed_in_version_20():
    x = np.ones((1, 2, 3, 1), np.float32)
    assert run_node("DFT", x, opset=17).value[0, 0, 0, 0] == 2
    assert run_node("DFT", x, opset=20).value[0, 0, 0, 0] == 3


def compute_naive_dft(x):
    """Compute the DFT of `x` in its dtype, with float32 angles and no range reduction."""
    indices = np.arange(len(x), dtype=np.float32)
    angles = np.float32(-2 * np.pi) * indices[:, None] * indices / np.float32(len(x))
    terms = [sinusoid(angles).astype(x.dtype) * x for sinusoid in (np.cos, np.sin)]
    return np.stack([np.add.accumulate(t, -1, x.dtype)[:, -1] for t in terms], -1)[None]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("length", [3, 16, 100])
@pytest.mark.parametrize("mean", [0, 5])
def test_a_correct_transform_is_within_the_interval(dtype, length, mean):
    x = np.random.default_rng(length).normal(mean, size=length).astype(dtype)
    assert run_node("DFT", x[None, :, None]).encloses_values(compute_naive_dft(x))


@pytest.mark.parametrize(("dtype", "narrow_dtype"), [(np.float32, bfloat16), (np.float64, np.float32)])
def test_a_lower_precision_transform_is_outside_the_interval(dtype, narrow_dtype):
    x = np.random.default_rng(0).normal(size=(1, 64, 1)).astype(dtype)
    spectrum = np.fft.fft(x.astype(narrow_dtype).astype(np.float64), axis=1)
    assert run_node("DFT", x).accepts_values(spectrum.view(np.float64)).mean() < 0.5


def test_an_infinity_flags_only_its_own_signal():
    assert run_node("DFT", f32([[[1], [np.inf]], [[1], [2]]])).undefined_flags.all((1, 2)).tolist() == [True, False]


def test_stft_applies_the_window_to_each_complete_frame():
    y = run_node("STFT", f32([1, 2, 3, 4, 5]).reshape(1, 5, 1), 2, f32([1, 10]))
    assert y.encloses_values(split_complex([[21, -19], [43, -37]]))
    assert run_node("STFT", RAMP, 1).encloses_values(split_complex([[10, -2 + 2j, -2]]))


@pytest.mark.parametrize(
    ("op_type", "opset", "window"),
    [("HannWindow", 17, np.hanning), ("BlackmanWindow", 17, np.blackman), ("HammingWindow", 29, np.hamming)],
)
def test_window_operators_match_numpy(op_type, opset, window):
    assert run_node(op_type, 9, opset=opset, periodic=0).encloses_values(f32(window(9)))
    assert run_node(op_type, 8, opset=opset).encloses_values(f32(window(9)[:8]))
    assert not run_node(op_type, 9, opset=opset).encloses_values(f32(window(9)))
    assert run_node(op_type, 1, opset=opset, periodic=0).undefined_flags.all()


def test_hamming_window_17_has_different_coefficients():
    assert run_node("HammingWindow", 2, opset=17).encloses_values(f32([4 / 46, 1]))
    assert not run_node("HammingWindow", 2, opset=17).encloses_values(f32([0.08, 1]))


def test_a_mel_band_is_a_triangle():
    # 700 + hertz doubles with each step, so the corners are at 0, 700 and 2100 Hz: bins 0, 2 and 6.
    y = run_node("MelWeightMatrix", 1, 32, 10_000, f32(0), f32(4900))
    assert y.encloses_values(f32([0, 0.5, 1, 0.75, 0.5, 0.25] + [0] * 11)[:, None])
