"""Input sets that change a model's dynamic dimensions, and then return to the first sizes."""

from collections.abc import Iterator

from onnx_cases.case import SynthesisResult
from onnx_cases.errors import InvalidTestError
from onnx_cases.model_analysis.indexed_model import IndexedModel
from onnx_cases.model_analysis.inputs.decoder import find_decoder
from onnx_cases.model_analysis.inputs.dimensions import Dimensions
from onnx_cases.model_analysis.inputs.synthesis import InputPlan, Inputs, InputSynthesizer

RESIZED_SET_NAMES = SMALLER, LARGER, REARRANGED, RESTORED = "smaller", "larger", "rearranged", "first-size"


def generate_resized_inputs(
    indexed_model: IndexedModel, first_inputs: Inputs, synthesis: SynthesisResult
) -> Iterator[tuple[str, Inputs]]:
    """Yield (name, inputs) pairs, which may be invalid. Dimensions of equal size stay equal.

    A dimension that the user fixed does not change. Neither do those of a decoder, whose steps have other sizes.
    """
    supplied = {name: array for name, array in first_inputs.items() if name not in synthesis.roles}
    names = Dimensions(indexed_model.inputs.values(), supplied, synthesis.dims).dynamic_names
    fixed_sizes = {size for name, size in synthesis.sizes.items() if name not in names}
    sizes = list(dict.fromkeys(synthesis.sizes[name] for name in names if synthesis.sizes[name] not in fixed_sizes))
    if not sizes or find_decoder(indexed_model):
        return
    # Halving and doubling keep most sizes aligned. Exchanging two sizes often keeps the element count.
    replacements = {SMALLER: {size: (size + 1) // 2 for size in sizes}, LARGER: {min(sizes): 2 * min(sizes)}}
    if len(sizes) > 1:
        replacements[REARRANGED] = {sizes[-1]: sizes[-2], sizes[-2]: sizes[-1]}
    replacements[RESTORED] = {}
    for number, (set_name, replacement) in enumerate(replacements.items(), 1):
        new_sizes = {name: replacement.get(size, size) for name, size in synthesis.sizes.items()}
        synthesizer = InputSynthesizer(indexed_model, supplied, synthesis.dims, synthesis.seed + number)
        try:
            inputs = synthesizer.sample_inputs(InputPlan(new_sizes, synthesis.distributions))
        except InvalidTestError:
            # An input exceeds the size limit.
            continue
        yield set_name, inputs
