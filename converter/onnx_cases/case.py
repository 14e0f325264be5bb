"""The data classes that the converter passes to the runner."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from onnx_cases.errors import InvalidTestError, OpsetTooLowError, UnconvertibleError
from onnx_cases.parsing import escape_surrogates

if TYPE_CHECKING:
    # The main process handles sources, and must not pay for importing numpy.
    from onnx_cases.dtypes import Array, DType, Shape


MAX_EARLIER_INPUT_SETS = 15
"""The number of its session's latest input sets that a case carries, for a retry or another shard."""

type Level = Literal["", "required", "optional"]


@dataclass(frozen=True)
class AccuracyRule:
    """The tolerance for an output. `params` contains only JSON values.

    mode      params
    exact     none; NaN matches NaN and the zeros match each other
    ulp       value: the maximum distance in units in the last place (integers: the difference)
    atol      value: the maximum absolute difference
              both accept signed_zero: true, if an expected zero must keep its sign
    allclose  rtol, atol: ONNX's backend tests
    tosa      the output's entry under `meta.compliance` in TOSA 1.0's desc.json
    band      none; the oracle's tolerance interval: `bounds` stacks the lower and upper bounds
    open      none; ONNX leaves both the values and the shape unspecified
    """

    mode: str = "exact"
    params: dict[str, Any] = field(default_factory=dict)


class NormBound(NamedTuple):
    """Limits on a tensor's error, over the elements that have a finite tolerance interval."""

    rms_error: float
    """The limit on the root mean square of `actual - expected`."""
    scale_error: float | None
    """The limit on `|s|`, where `expected * (1 + s)` is the least-squares fit to `actual`."""


@dataclass
class ExpectedOutput:
    """The expected value of one output, and its tolerance.

    `values` is None if the test has no expected values. Its type may be wider than `dtype`, as with
    TOSA 1.0's float64 references. `bounds` is the second array that some rules need.
    """

    name: str
    dtype: DType
    shape: Shape
    values: Array | None
    rule: AccuracyRule = AccuracyRule()
    bounds: Array | None = None
    undefined_flags: Array | None = None
    """From the oracle: nonzero for unspecified elements. `oracle.interval` defines the bits."""
    norm: NormBound | None = None
    """For the mode `band`: additional limits on the error of the entire tensor."""
    source: str = ""
    """The runtime that computed `values`, if the oracle does not support the operator."""

    @property
    def is_from_oracle(self) -> bool:
        return self.rule.mode in ("band", "open")


class Ruling(NamedTuple):
    """A verdict on the test itself: the row whose runtime is null."""

    verdict: Literal["rejected", "accepted", "unconvertible", "invalid"]
    detail: str


class ModelFile(NamedTuple):
    """The file from which a model was read."""

    path: str
    content: bytes | None
    """The file's bytes if they are identical to the case's model, otherwise None."""


class InputSet(NamedTuple):
    """The data for one run of a model."""

    inputs: dict[str, Array]
    """By name, in the order of the model's inputs."""
    outputs: list[ExpectedOutput]
    """In the order of the model's outputs."""


class InputRole(NamedTuple):
    """How a model uses one input."""

    kind: Literal["index", "mask", "length", "size", "divisor", "data"]
    index_count: int = 0
    """The number of valid values of an index, or 0 if it is unknown."""
    may_be_negative: bool = False
    affects_sizes: bool = False
    """Tensor sizes depend on its values, so large values could exhaust time or memory."""
    coordinate_counts: tuple[int, ...] = ()
    """For an index whose last axis holds coordinates: the number of valid values of each."""


class SynthesisResult(NamedTuple):
    """The result of input synthesis, from which further input sets are generated."""

    seed: int
    dims: dict[str, int]
    """The sizes of dynamic dimensions that the user chose."""
    sizes: dict[str, int]
    """The size of every dynamic dimension."""
    max_length: int
    """The maximum valid length of a sequence."""
    roles: dict[str, InputRole]
    """By name, for the inputs that were synthesized."""
    distributions: dict[str, str]
    """The value distribution of each synthesized input."""
    digest: bytes
    """The hash of all the inputs. This record is valid only for inputs with that hash."""
    element_count: int
    """The number of elements that the oracle computed for the inputs."""
    needs_runtime: bool
    """An operator is unsupported by the oracle, so the inputs are only partially validated."""
    timeout_message: str
    """Not empty if the oracle timed out on the inputs."""


@dataclass
class Case:
    """A converted test: an ONNX model with its inputs and expected outputs."""

    id: str
    name: str
    source: str
    suite: str
    operators: list[str] = field(default_factory=list)
    dtype: str = ""
    """The type that the operator under test computes on, by which findings are grouped."""

    model: bytes | None = None
    input_sets: list[InputSet] = field(default_factory=lambda: [InputSet({}, [])])
    """At least one. `inputs`, `outputs` and the properties below refer to the first.

    Several input sets run in order in one session.
    """
    earlier_inputs: list[dict[str, Array]] = field(default_factory=list)
    """The inputs of the preceding data sets of its test directory, which its session runs first."""
    shares_session: bool = False
    """Whether another of the user's input sets follows in its session."""
    repeat_count: int | None = None
    """The number of runs of each input set. If None, it depends on the case's cost."""

    ruling: Ruling | None = None
    must_reject: bool = False
    repaired: bytes | None = None
    """The repaired model, if `model` has a deliberate error that ONNX's checker rejects."""

    level: Level = ""
    """Whether the suite's specification requires the test. Empty if it does not say."""

    unsupported: str | None = None
    """The reason that the requested opset cannot express the test. It applies to every runtime."""

    expected_output_error: str | None = None
    """The reason that the expected output provably violates the suite's specification."""
    violated_precondition: str | None = None
    """The precondition of the specification that the input data violates."""

    is_full_model: bool = False
    """Whether it is a full model, as opposed to a test of a few operators."""
    is_production: bool = False
    """Whether a runtime must use its production settings: threads, arena, memory pattern and pre-packing."""
    file: ModelFile | None = None
    """Set for a model that is large or has external data."""
    removed_nodes: list[str] = field(default_factory=list)
    """The nodes that were removed from a standalone model because their outputs are not tensors."""
    synthesis: SynthesisResult | None = None
    """Set if any input of the first input set was synthesized."""

    @property
    def inputs(self) -> dict[str, Array]:
        return self.input_sets[0].inputs

    @inputs.setter
    def inputs(self, inputs: dict[str, Array]) -> None:
        # A shallow copy of the case shares the list, so it is replaced and not changed.
        self.input_sets = [InputSet(inputs, self.outputs), *self.input_sets[1:]]

    @property
    def outputs(self) -> list[ExpectedOutput]:
        return self.input_sets[0].outputs

    @outputs.setter
    def outputs(self, outputs: list[ExpectedOutput]) -> None:
        self.input_sets = [InputSet(self.inputs, outputs), *self.input_sets[1:]]

    def with_outputs(self, outputs: list[ExpectedOutput]) -> Case:
        """Return a copy whose only input set is the first, with these expected `outputs`."""
        return replace(self, input_sets=[InputSet(self.inputs, outputs)])

    def select_input_set(self, index: int) -> Case:
        """Return a copy that runs only the input set at `index`, in a new session."""
        return replace(self, input_sets=[self.input_sets[index]], earlier_inputs=[], shares_session=False)

    @property
    def family(self) -> str:
        """The kernel or pattern of a generated case, whose name is "FAMILY #INDEX"."""
        return self.name.partition(" #")[0]

    @property
    def has_expected_values(self) -> bool:
        return all(output.values is not None for output in self.outputs)

    @property
    def is_standalone(self) -> bool:
        """Whether it is a standalone model: an ONNX model without expected outputs."""
        has_no_values = all(output.values is None for output in self.outputs)
        return self.suite == "onnx" and has_no_values and not self.ruling

    @property
    def is_from_oracle(self) -> bool:
        """Whether the oracle computed the expected outputs, as it does for a generated case."""
        return any(output.is_from_oracle for output in self.outputs)

    @property
    def byte_count(self) -> int:
        """The approximate size in bytes of the model, the inputs and the outputs."""
        size = len(self.model or b"")
        for inputs, outputs in self.input_sets:
            for output in outputs:
                size += abs(math.prod(output.shape)) * output.dtype.itemsize
            for values in inputs.values():
                size += values.nbytes
        return size


class LazyCase(NamedTuple):
    """A test that has been discovered but not yet converted, so that skipping it is cheap.

    A reader sets the first two fields, and the source sets the others.
    """

    name: str
    populate: Callable[[Case], None]
    """Sets the case's fields. If it raises an exception, the row keeps those already set."""
    id: str = ""
    source: str = ""
    suite: str = ""
    operator: str = ""
    dtype: str = ""
    """`operator` and `dtype` are set if the source knows them without converting the case."""

    def convert(self) -> Case:
        """Return the converted case. A conversion error is stored as its `ruling`."""
        case = Case(self.id, self.name, self.source, self.suite)
        try:
            self.populate(case)
        except MemoryError:
            raise
        except OpsetTooLowError as error:
            case.unsupported = str(error)
        except Exception as error:
            case.model, case.ruling = None, _make_ruling(error, self.source)
        # These are the only fields that carry text from the test into rows and exports.
        case.operators = list(map(escape_surrogates, case.operators))
        case.ruling = case.ruling and Ruling(case.ruling.verdict, escape_surrogates(case.ruling.detail))
        case.unsupported = case.unsupported and escape_surrogates(case.unsupported)
        case.expected_output_error = case.expected_output_error and escape_surrogates(case.expected_output_error)
        case.violated_precondition = case.violated_precondition and escape_surrogates(case.violated_precondition)
        return case


def _make_ruling(error: Exception, source: str) -> Ruling:
    message = escape_surrogates(str(error))
    if isinstance(error, UnconvertibleError):
        return Ruling("unconvertible", message)
    if isinstance(error, OSError) and error.filename:
        message = escape_surrogates(f"{error.filename}: {error.strerror}")
    elif not isinstance(error, InvalidTestError):
        message = f"could not be read or converted ({type(error).__name__}: {message})"
    return Ruling("invalid", message if source in message else f"{source}: {message}")
