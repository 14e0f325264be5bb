import numpy as np
import pytest
from onnx import TensorProto, defs

from one_node import run_node

pytestmark = pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="onnx is too old")


@pytest.mark.parametrize("word_bits", [8, 32])
@pytest.mark.parametrize(("radix", "size", "width"), [(8, 1, 3), (3, 5, 8), (3, 39, 62), (10, 2, 7)])
def test_codes_are_packed_as_the_digits_of_one_integer(radix, size, width, word_bits):
    codes = np.random.default_rng(0).integers(0, radix, 41, np.uint8)
    number = sum(int(c) * radix ** (i % size) << i // size * width for i, c in enumerate(codes))
    word_count = -(-(-(-41 // size) * width) // word_bits)
    attributes = {"radix": radix, "group_size": size, "axis": 0, "opset": 29}
    to = TensorProto.UINT8 if word_bits == 8 else TensorProto.UINT32
    words = run_node("Pack", codes[:, None], output_type=to, **attributes).value
    assert words[:, 0].tolist() == [(number >> word_bits * i) % 2**word_bits for i in range(word_count)]
    assert run_node("Unpack", words, 41, **attributes).value[:, 0].tolist() == codes.tolist()


def test_an_out_of_range_code_or_group_is_undefined():
    assert run_node("Pack", np.uint8([8]), bits=3, opset=29).undefined_flags.all()
    assert run_node("Unpack", np.uint8([243]), 5, radix=3, group_size=5, opset=29).undefined_flags.all()


def test_dequantize_packed():
    block = np.frombuffer(np.array(0.5, "<f2").tobytes() + bytes([0x1F] * 16), np.uint8)
    y = run_node("DequantizePacked", block, format="gguf:q4_0", shape=[32], opset=29)
    assert y.low.tolist() == y.high.tolist() == [3.5] * 16 + [-3.5] * 16
