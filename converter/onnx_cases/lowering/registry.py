"""The registry of a suite's lowerings: the functions that build its operators from ONNX nodes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate

from onnx_cases.errors import UnconvertibleError
from onnx_cases.lowering.builder import Builder, Value

Function = Callable[..., Value | Sequence[Value]]


@dataclass
class Lowering:
    """A function with the operator's signature. Each suite's subclass binds tests to it."""

    name: str
    function: Function

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """The function's parameters after the first, which is the builder."""
        return list(inspect.signature(self.function).parameters.values())[1:]

    def call(self, g: Builder, *operands: Value, **keywords: Any) -> Sequence[Value]:
        """Call the function with `operands` and `keywords`, and return all its results."""
        results = self.function(g, *operands, **keywords)
        return [results] if isinstance(results, Value) else results


class Registry[L: Lowering, **P](dict[str, L]):
    """A mapping from operator name to lowering."""

    def __init__(self, factory: Callable[Concatenate[str, Function, P], L], missing_message: str) -> None:
        """`missing_message` is the error for an unknown operator, with `{}` for its name."""
        self._factory, self._missing_message = factory, missing_message

    def __missing__(self, name: str) -> L:
        raise UnconvertibleError(self._missing_message.format(name))

    def register[F: Function](self, name: str, *args: P.args, **kwargs: P.kwargs) -> Callable[[F], F]:
        """Return a decorator that registers a lowering as `name`, passing on the arguments."""

        def decorate(function: F) -> F:
            self[name] = self._factory(name, function, *args, **kwargs)
            return function

        return decorate
