"""A kernel is an operator at one version in one type, named as in "Conv-11 float32".

The main process imports neither numpy nor onnx, so it reads the kernels from a table, which
tools/kernel_table.py exports from `schemas`.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

TABLE_PATH = os.path.join(os.path.dirname(__file__), "kernels.json")
DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
"""The domains in the table. Outside the default one, an operator's name starts with its domain."""
_UNBOUNDED_VERSION = 2**31 - 1

type Kernels = dict[str, list[str]]
"""By operator and version, as in "Conv-11", the types."""
type Registration = tuple[str, int, int, Mapping[str, Sequence[str]]]
"""An operator, its first and last version, and the types of each parameter as ONNX writes them."""


class _Table(msgspec.Struct):
    names: dict[str, str]
    types: list[list[str]]
    operators: dict[str, tuple[str, int]]
    """By operator and version, the main type variable and its index in `types`."""


@functools.cache
def _load_table() -> _Table:
    with open(TABLE_PATH, "rb") as file:
        return msgspec.json.decode(file.read(), type=_Table)


@functools.cache
def list_kernels() -> Kernels:
    """Return all the kernels of the table. The result is shared: do not modify it."""
    table = _load_table()
    return {key: table.types[index] for key, (_, index) in table.operators.items()}


def get_domain(kernel: str) -> str:
    """Return the domain of `kernel`."""
    return kernel.partition("-")[0].rpartition(".")[0]


def resolve_registrations(registrations: Iterable[Registration]) -> Kernels:
    """Return the kernels that a runtime's `registrations` cover.

    By ONNX Runtime's rule, a registration with no last version covers only its first.
    """
    table, kernels, versions = _load_table(), defaultdict(set), defaultdict(list)
    for name, _, version in (key.partition("-") for key in table.operators):
        versions[name].append(int(version))
    for name, first_version, last_version, constraints in registrations:
        for since in versions[name]:
            if first_version == since or first_version < since <= last_version != _UNBOUNDED_VERSION:
                variable, index = table.operators[key := f"{name}-{since}"]
                allowed_types, declared_types = table.types[index], constraints.get(variable)
                names = allowed_types if declared_types is None else map(table.names.get, declared_types)
                kernels[key].update(set(allowed_types).intersection(names))
    return {key: sorted(types) for key, types in sorted(kernels.items()) if types}
