"""A pattern is a subgraph that an optimiser rewrites, in the form that the optimiser matches.

Any step may be mutated: a constant is perturbed, an operator is replaced by a similar one, or an
intermediate gets a second consumer. A rewrite that still applies is then incorrect, which the
comparison with the oracle detects.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, DType
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.op_generator import Node, OperandTransform, list_supported_versions
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Condition, Sampler, require
from onnx_cases.graph.schemas import ValueType

FLOAT_TYPES = (*[FLOAT32] * 20, *[FLOAT16] * 5, *[FLOAT64] * 4, BFLOAT16)
NUMERIC_TYPES = (*FLOAT_TYPES, *[INT32, INT64] * 5, INT8, UINT8, UINT8)

_OPERATOR_GROUPS = (
    ("Add", "Sub"), ("Mul", "Div"), ("Max", "Min"), ("Erf", "Sigmoid", "Tanh"),
    ("ReduceMax", "ReduceMean", "ReduceSum"), ("LogSoftmax", "Softmax"),
    ("Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)  # fmt: skip
_SIMILAR_OPERATORS = {op_type: group for group in _OPERATOR_GROUPS for op_type in group}
_COMMUTATIVE = frozenset(["Add", "Mul", "Max", "Min", "Sum", "Equal"])
_NONCOMMUTATIVE = frozenset(["Sub", "Div", "Pow"])


class Pattern(Sampler):
    """Builds one instance of a pattern on `g` in `dtype`. Calling it adds a node."""

    def __init__(self, g: GraphGenerator, dtype: DType) -> None:
        super().__init__(g.random, g.is_large)
        self.g, self.dtype = g, dtype
        self._mutation_rate = self.pick(0, 0.03, 0.06, 0.06, 0.12, 0.12, 0.25)
        self._intermediates: list[Value] = []
        self.supplied: Value | None = None
        """The output of a preceding pattern, which becomes this pattern's first input."""

    def enable_conditions(self, conditions: Sequence[Condition]) -> None:
        """Enable `conditions` for this pattern, its nodes and its graph."""
        self.conditions = self.g.conditions = conditions
        if Condition.DYNAMIC_DIMENSIONS in conditions:
            self.g.dynamic_axis_count = self.pick(1, 2, 8)

    def should_mutate(self, weight: float = 1) -> bool:
        """Draw whether to mutate the pattern here. `weight` scales the mutation rate."""
        return self.draw_bool(self._mutation_rate * weight)

    def mutate[T](self, expected: T, *others: T) -> T:
        """Return `expected`, or as a mutation one of `others`, to test a rewrite's precondition."""
        return self.pick_from(others) if self.should_mutate(2.5) else expected

    def input(
        self,
        min_rank: int = 0,
        max_rank: int = 5,
        shape: Sequence[int] | None = None,
        low: float | None = None,
        dtype: DType | None = None,
    ) -> Value:
        """Return `supplied` if it is applicable, or else a new graph input."""
        if (x := self.supplied) and shape is None and dtype is None:
            self.supplied = None
            require(min_rank <= x.rank <= max_rank)
            return x
        if shape is None:
            allow_empty = self.should_mutate() or Condition.EMPTY_TENSOR in self.conditions
            shape = self.draw_shape(min_rank, max_rank, allow_empty)
        x = self.g.draw_tensor(self.dtype if dtype is None else dtype, shape, low, p_constant=0)
        # Some rewrites skip nodes that are adjacent to graph inputs or outputs.
        return self._add_passthrough(x) if low is None and self.draw_bool(0.2) else x

    def draw_weights(self, shape: Sequence[int], low: float | None = None) -> Value:
        """Draw a constant of `shape`. A mutation makes it a graph input."""
        return self.g.draw_tensor(self.dtype, shape, low, p_constant=not self.should_mutate(0.5))

    def draw_axis_weights(self, x: Value, axis: int) -> Value:
        """Draw one weight per index of `axis` of `x`, as for a bias. The axis may be mutated."""
        if not x.rank or self.should_mutate(1.5):
            return self.draw_weights(self.draw_broadcastable(x.shape))
        axis = self.mutate(axis % x.rank, *range(x.rank))
        leading_count = self.pick(0, 0, axis, axis + self.should_mutate())
        return self.draw_weights([*[1] * leading_count, x.shape[axis], *[1] * (x.rank - 1 - axis)])

    def make_scalar(self, value: float, like: Value) -> Value:
        """Return `value` as a scalar typed as `like`. A mutation changes its value or its shape."""
        if self.should_mutate():
            perturbed = value * self.pick(1.0005, 1.005, 0.98, 1.1) if value else self.pick(1e-7, 1e-3)
            value = self.pick(perturbed, perturbed, perturbed, -value, value + 1, value * 2, value / 2)
        shape: Sequence[int] = () if self.draw_bool(0.75) else (1,)
        if self.should_mutate():
            ones = [1] * like.rank
            shape = self.pick(ones, [1, *ones], [2, *ones], like.shape[-1:], like.shape)
        data = np.full(shape, value, np.float64)
        if data.size > 1 and self.draw_bool():
            data.reshape(-1)[-1] += 1
        data = np.abs(data) if like.dtype.kind == "u" else data
        return self.g.make_value(data.astype(like.dtype), p_constant=not self.should_mutate(0.3))

    def pick_operand(self, *options: Value | float) -> Value | float:
        return self.pick_from(options)

    def again(self, x: Value) -> Value:
        """Return `x` for a second use. A mutation returns another value of the same shape."""
        return self.input(shape=x.shape, dtype=x.dtype) if self.should_mutate() else x

    def __call__(self, op_type: str, *operands: Value | float | None, **arguments: Any) -> Value:
        """Add a possibly mutated node. Numbers become constants; keywords are as in `Node`."""
        if op_type in _SIMILAR_OPERATORS and self.should_mutate(0.3):
            op_type = self.pick_from(_SIMILAR_OPERATORS[op_type])
        like = next(operand for operand in operands if isinstance(operand, Value))
        inputs = [self.make_scalar(x, like) if isinstance(x, int | float) else x for x in operands]
        is_swapped = self.draw_bool(0.35) if op_type in _COMMUTATIVE else self.should_mutate(0.6)
        if is_swapped and (op_type in _COMMUTATIVE or op_type in _NONCOMMUTATIVE):
            inputs.reverse()
        return self.add_node(op_type, *inputs, **arguments)[0]

    def add_node(self, op_type: str, *inputs: Value | None, **arguments: Any) -> list[Value]:
        """Add a node without mutating `op_type` or the order of `inputs`. Return its outputs."""
        like = next(filter(None, inputs))
        return self._record_values(self._make_node(op_type, like.dtype)(*inputs, **arguments))

    def draw_output(self, op_type: str, x: Value | None = None, transform: OperandTransform | None = None) -> Value:
        """Return the first output of `draw_outputs`."""
        return self.draw_outputs(op_type, x, transform)[0]

    def draw_outputs(
        self, op_type: str, x: Value | None = None, transform: OperandTransform | None = None
    ) -> list[Value]:
        """Add a node from the generator of `op_type`, with `x` as its operand if it is set."""
        if not x:
            x, self.supplied = self.supplied, None
        node = self._make_node(op_type, x.dtype if x else self.dtype)
        generators = load_generators(node.schema.domain)
        require(op_type in generators and node.value_type in node.schema.main_types)
        node.supplied, node.transform = x, transform
        return self._record_values(generators[op_type].function(node))

    def _make_node(self, op_type: str, dtype: DType) -> Node:
        node = Node(self.g, op_type, ValueType(dtype))
        versions = list_supported_versions(node.schema.domain).get(op_type)
        require(versions and versions[0] <= node.version)
        node.constant_probabilities = (0, 1 - self._mutation_rate, 1 - self._mutation_rate / 3)
        node.insert_noop = self._insert_noop
        return node

    def _insert_noop(self, x: Value) -> Value:
        """As a mutation, add a no-op after `x`. One rewrite may remove it while another uses it."""
        if not (x.is_tensor and self.should_mutate(0.35)):
            return x
        g, variant = self.g, self.draw_int(0, 5)
        if variant == 0 and x.dtype in NUMERIC_TYPES:
            return g.add_op("Cast", x, to=x.dtype)
        if variant == 1 and x.size:
            flat = g.add_op("Reshape", x, g.make_value([-1], INT64))
            return g.add_op("Reshape", flat, g.make_value(x.shape, INT64))
        if variant == 2 and g.accepts_inputs("Div", x, x):
            one = g.make_value(1, x.dtype)
            return g.add_op("Mul", *self.permute([x, self.pick(one, g.add_op("Div", one, one))]))
        if variant == 3 and x.data is not None and x.is_constant and x.dtype in NUMERIC_TYPES:
            return g.add_multi_output_op("Constant", value=x.data)[0]
        return g.add_op("Identity", x) if g.accepts_inputs("Identity", x) else x

    def _record_values(self, values: Sequence[Value]) -> list[Value]:
        require(values)
        self._intermediates += values
        return list(values)

    def _add_passthrough(self, x: Value) -> Value:
        if not x.is_tensor:
            return x
        if dtypes.is_float(x.dtype) and self.g.accepts_inputs("Neg", x):
            return self.g.add_helper("Neg", x)
        return self.g.add_helper("Identity", x) if self.g.accepts_inputs("Identity", x) else x

    def _capture_in_branches(self, x: Value) -> Value:
        """Return `x` through an If, which consumes it implicitly and not as an operand."""
        g = self.g
        first, second = (g.build_subgraph([], lambda: [g.add_helper("Identity", x)]) for _ in range(2))
        return g.add_helper("If", g.make_value(self.draw_bool(), p_constant=0), then_branch=first, else_branch=second)

    def select_outputs(self, results: Sequence[Value]) -> list[Value]:
        """Return `results`, and as a mutation some intermediates, as the graph's outputs."""
        extra_outputs = [
            self._capture_in_branches(v) if self.draw_condition(Condition.EXPOSED_INTERMEDIATES, 0.5) else v
            for v in self._intermediates
            if v not in results
            and (self.should_mutate(0.7) or self.draw_condition(Condition.EXPOSED_INTERMEDIATES, 0.3))
        ]
        return [self._add_passthrough(v) if self.draw_bool(0.4) else v for v in (*results, *extra_outputs)]


type PatternFunction = Callable[[Pattern], Value | Sequence[Value]]


class PatternDefinition(NamedTuple):
    """A registered pattern: its function and the arguments of `pattern`."""

    function: PatternFunction
    cases: int
    types: Sequence[DType]
    since: int
    template: str
    """For a pattern that exists for each operator: its name with {} in place of the operator."""
    is_random: bool
    """Whether its operators are drawn at random, so that its failures have no common cause."""

    def build(self, p: Pattern) -> Sequence[Value]:
        """Add the pattern's nodes to `p`, and return its results."""
        results = self.function(p)
        return [results] if isinstance(results, Value) else results


PATTERNS: dict[str, PatternDefinition] = {}


def pattern(
    name: str,
    cases: int,
    types: Sequence[DType] = FLOAT_TYPES,
    since: int = 13,
    template: str = "",
    is_random: bool = False,
) -> Callable[[PatternFunction], PatternFunction]:
    """Register a pattern with `cases` cases by default. Repeat a type to increase its weight."""

    def register(function: PatternFunction) -> PatternFunction:
        PATTERNS[name] = PatternDefinition(function, cases, types, since, template, is_random)
        return function

    return register
