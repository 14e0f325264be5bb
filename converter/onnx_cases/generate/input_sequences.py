"""Cases that run one model with dynamic dimensions on a sequence of input sets."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from onnx_cases.case import Case, InputSet
from onnx_cases.dtypes import Array
from onnx_cases.generate.sampler import SampleRejectedError, require
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_cases.oracle.interval import ILLEGAL


def compute_input_set(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> InputSet:
    """Return `inputs` with the oracle's outputs. Raises SampleRejectedError if ONNX forbids them."""
    try:
        outputs = compute_expected_outputs(model, inputs)
    except OracleUnsupportedError, UndefinedBehaviorError:
        raise SampleRejectedError from None
    for output in outputs:
        require(output.rule.mode != "open")
        require(output.undefined_flags is None or not (output.undefined_flags & ILLEGAL).any())
    return InputSet(dict(inputs), outputs)


def append_input_sets(case: Case, later_inputs: Iterable[Mapping[str, Array]]) -> None:
    """Append `later_inputs`, each with every input of the model, to `case`. See `set_input_sets`."""
    model = onnx.ModelProto.FromString(case.model or b"")
    later_sets = [compute_input_set(model, {name: inputs[name] for name in case.inputs}) for inputs in later_inputs]
    set_input_sets(case, model, [*case.input_sets, *later_sets])


def set_input_sets(case: Case, model: onnx.ModelProto, input_sets: Sequence[InputSet]) -> None:
    """Make `case` run `model` on `input_sets`, in one session with production settings.

    An input axis of `model` is declared dynamic if its size varies, or if it already has a name. Axes share a name
    only if their sizes are equal in every set.
    """
    names: dict[tuple[int, ...], str] = {}
    for value in model.graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim if value.name in case.inputs else ()):
            sizes = tuple(inputs[value.name].shape[axis] for inputs, _ in input_sets)
            if len(set(sizes)) > 1 or dimension.dim_param:
                dimension.dim_param = names.setdefault(sizes, f"d{len(names)}")
            else:
                dimension.dim_value = sizes[0]
    case.model, case.input_sets, case.is_production = model.SerializeToString(), list(input_sets), True
