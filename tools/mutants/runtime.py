"""A runtime that computes with the oracle, except for one planted bug in one operator."""

import dataclasses
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from onnx_cases.graph.serialization import encode_attribute
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.evaluate import Scope
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import make_interval
from onnx_cases.plugins import import_submodules
from onnx_crosscheck.runtimes import arrays
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Unsupported

RACE_PROBABILITY = 0.1
BUG_NOTE = "the planted bug changed an output"
_MUTANTS = {}


class Mutant(NamedTuple):
    """A bug in `op_type`. `function` maps a Call to the first output, or to None if the bug is not triggered."""

    op_type: str
    kind: str
    description: str
    function: Callable

    @property
    def name(self):
        return f"{self.op_type}: {self.description}"


def plant_bug(kind, op_types, description):
    """Register the decorated function as one mutant for each of the space-separated `op_types`."""

    def register(function):
        mutants = [Mutant(op_type, kind, description, function) for op_type in op_types.split()]
        _MUTANTS.update((mutant.name, mutant) for mutant in mutants)
        return function

    return register


def load_mutants():
    """Return every mutant by name."""
    import_submodules(__package__)
    return _MUTANTS


class Call:
    """One execution of a node. `x` is its first operand, and `y` is a copy of its correct first output."""

    def __init__(self, scope, node, operands, output, state):
        self._scope, self._node = scope, node
        self.inputs = [operand and np.asarray(operand.to_array()) for operand in operands]
        self.x, self.y = self.inputs[0], output.copy()
        self.state = state
        """The node's own dictionary, which lasts as long as the session."""

    def get_attribute(self, name, default=None):
        values = (onnx.helper.get_attribute_value(a) for a in self._node.attribute if a.name == name)
        value = next(values, default)
        return value.decode() if isinstance(value, bytes) else value

    def get_axis(self, default=-1):
        return self.get_attribute("axis", default) % max(self.x.ndim, 1)

    def recompute(self, replacements, **attributes):
        """Return the first output for `replacements` of the inputs, by index, and other `attributes`."""
        node = onnx.NodeProto()
        node.CopyFrom(self._node)
        for attribute in node.attribute:
            if attribute.name in attributes:
                attribute.CopyFrom(encode_attribute(attribute.name, attributes[attribute.name], attribute.type))
        inputs = (replacements.get(index, array) for index, array in enumerate(self.inputs))
        operands = [None if array is None else make_interval(array, tracks_bounds=False) for array in inputs]
        return np.asarray(Scope.compute_node(self._scope, node, operands)[0].to_array())


@dataclasses.dataclass
class _Session:
    model: onnx.ModelProto
    node_states: dict = dataclasses.field(default_factory=dict)
    cached_answers: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _MutatedScope(Scope):
    apply_bug: Callable | None = None

    def compute_node(self, node, inputs):
        return self.apply_bug(self, node, inputs, list(super().compute_node(node, inputs)))


class MutantRuntime(Adapter):
    """The adapter of one mutant. An intermittent bug needs production settings, which provide threads."""

    fork_safe = True

    def __init__(self, mutant):
        self._mutant, self._random = load_mutants()[mutant], random.Random(mutant)

    def load(self, job):
        return _Session(onnx.load_from_string(job.model))

    def run_session(self, session, job):
        kind = self._mutant.kind
        is_active = kind != "intermittent" or (job.is_production and self._random.random() < RACE_PROBABILITY)
        for inputs, was_active, answer in session.cached_answers:
            if inputs is job.inputs and was_active == is_active:
                return answer
        try:
            answer = self._evaluate_model(session, job, is_active)
        except (OracleUnsupportedError, UndefinedBehaviorError) as error:
            raise Unsupported(str(error)) from None
        if kind != "stateful":
            session.cached_answers.append((job.inputs, is_active, answer))
        return answer

    @np.errstate(all="ignore")
    def _evaluate_model(self, session, job, is_active):
        notes = []

        def apply_bug(scope, node, operands, results):
            tensors = [results[0], *(operand for operand in operands if operand is not None)]
            if not (is_active and node.op_type == self._mutant.op_type and node.output[0]):
                return results
            if not all(isinstance(tensor, IntervalTensor) and tensor.dtype.kind != "O" for tensor in tensors):
                return results
            correct = np.asarray(results[0].to_array())
            call = Call(scope, node, operands, correct, session.node_states.setdefault(node.output[0], {}))
            output = self._mutant.function(call) if correct.size and call.x.size else None
            if output is None:
                return results
            output = np.asarray(output).astype(correct.dtype)
            if (output.shape, output.tobytes()) != (correct.shape, correct.tobytes()):
                notes[:] = [BUG_NOTE]
            return [make_interval(output, tracks_bounds=False), *results[1:]]

        scope = _MutatedScope.from_model(session.model, tracks_bounds=False)
        scope.apply_bug = apply_bug
        inputs = {name: make_interval(arrays.to_array(x), tracks_bounds=False) for name, x in job.inputs.items()}
        outputs = scope.run_graph(session.model.graph, inputs)
        return Answer([arrays.from_array(output.to_array()) for output in outputs], notes=notes)
