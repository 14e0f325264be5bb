"""Lower a WebNN graph to a case: the model, its inputs and its expected outputs."""

from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput
from onnx_cases.dtypes import Array, DType
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.webnn import ops, preconditions, required
from onnx_cases.webnn.graph import Call, Graph, Operation, Tolerance


class _OperandTable:
    """The operands by name. An input is added to the model when an operation first uses it."""

    def __init__(self, g: Builder, graph: Graph, case: Case) -> None:
        self._g, self._graph, self._case = g, graph, case
        self._inputs: dict[str, Value] = {}
        self.results: dict[str, Value] = {}
        self.data: dict[Value, Array] = {}
        """Each input's values before broadcasting, for the precondition checks."""

    def get_operand(self, name: object) -> Value:
        if not isinstance(name, str):
            raise InvalidTestError(f"{name!r:.40} is not the name of an operand")
        # As in upstream's harness, an input takes precedence over a result of the same name.
        if name in self.results and name not in self._graph.inputs:
            return self.results[name]
        if name not in self._inputs:
            self._inputs[name] = self._declare_input(name)
        return self._inputs[name]

    def _declare_input(self, name: str) -> Value:
        if name not in self._graph.inputs:
            raise InvalidTestError(f"{name!r:.40} is neither an input nor the result of an earlier operator")
        tensor = self._graph.inputs[name]
        rounded_values = tensor.round_values()
        values = tensor.broadcast_values(rounded_values)
        if tensor.is_constant:
            value = self._g.make_const(values)
        else:
            value = self._g.add_input(_escape_name(name), tensor.dtype, tensor.shape)
            self._case.inputs[value.name] = values
        self.data[value] = rounded_values
        return value


def populate_case(
    case: Case,
    graph: Graph,
    tolerance: Tolerance,
    options: ConversionOptions,
    requirements: required.RequirementTable = required.DEFAULT_TABLE,
) -> None:
    """Populate `case` from `graph`. `tolerance` gives its rules, and `requirements` its level."""
    g = Builder(options)
    operands = _OperandTable(g, graph, case)
    calls = [_lower_operation(g, operation, operands, case) for operation in graph.operations]
    rules: dict[DType, AccuracyRule] = {}
    for name, expected in graph.expected.items():
        if name not in operands.results:
            raise InvalidTestError(f"no operator produces the expected output {name!r}")
        result, dtype, shape = operands.results[name], expected.dtype, expected.shape
        if (result.dtype, result.shape) != (dtype, shape) and not case.expected_output_error:
            case.expected_output_error = (
                f"WebNN's rules make {name!r} {result.dtype.name} {list(result.shape)}, "
                f"and the test expects {dtype.name} {list(shape)}"
            )
        if result.dtype not in rules:
            rules[result.dtype] = tolerance(calls, result.dtype)
        rule = rules[result.dtype]
        # Upstream applies ATOL to the number as written, but ULP to the number rounded to its type.
        is_unrounded = rule.mode == "atol" or dtypes.get_bit_width(dtype) == 4
        values = expected.get_unrounded_values() if is_unrounded else expected.get_values()
        case.outputs.append(ExpectedOutput(g.add_output(_escape_name(name), result), dtype, shape, values, rule))
    outputs = {operands.results[name]: tensor for name, tensor in graph.expected.items()}
    reasons = (preconditions.find_impossible_output(call, operands.data, outputs) for call in calls)
    case.expected_output_error = case.expected_output_error or next(filter(None, reasons), None)
    case.level = required.compute_level(calls, {*operands.data, *outputs}, requirements)
    case.model = g.serialize_model(name=case.name, source=case.source)


def _lower_operation(g: Builder, operation: Operation, operands: _OperandTable, case: Case) -> Call:
    lowering = ops.LOWERINGS[operation.name]
    try:
        arguments = lowering.bind_arguments(operation, operands.get_operand)
        case.dtype = case.dtype or dtypes.get_name(lowering.get_main_operand(arguments).dtype)
        results = _name_results(operation.outputs, lowering.lower_call(g, arguments))
    except (InvalidTestError, UnconvertibleError) as error:
        raise type(error)(f"{operation.name}: {error}") from None
    operands.results.update(results)
    call = Call(operation.name, arguments, results)
    case.violated_precondition = case.violated_precondition or preconditions.find_violation(call, operands.data)
    return call


def _name_results(names: Sequence[str], results: Sequence[Value]) -> dict[str, Value]:
    """Map `names` to `results`. A test may leave the trailing results unnamed."""
    if not 0 < len(set(names)) == len(names) <= len(results):
        raise InvalidTestError(f"it has {len(results)} results, which the test names {list(names)}")
    return dict(zip(names, results, strict=False))


def _escape_name(name: str) -> str:
    """Escape control characters. WebNN allows any name, but runtimes treat names as C strings."""
    return name if name.isprintable() else name.encode("unicode_escape").decode()
