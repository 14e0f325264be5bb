"""Rewrite a graph so that each block uses only its own tensors, and writes each of them once.

A variable becomes an input of the graph, a new tensor at each write, and an output. Variables, and
the outer tensors that subgraphs read in older files, are passed through control flow as operands.
"""

from dataclasses import replace

import numpy as np

from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.tosa.graph import DTYPES, VARIABLE_OPS, Block, Graph, Operator, Tensor


def resolve_scopes(graph: Graph) -> Graph:
    """Return `graph` without variables or outer-scope reads. The rules validate it afterwards."""
    resolver = _ScopeResolver(graph)
    variables = resolver.variables
    subgraphs = (block for block in graph.blocks.values() if block is not graph.main)
    if not variables and not any(map(resolver.find_outer_names, subgraphs)):
        return graph
    used = {name: variables[name] for name in resolver.find_outer_names(graph.main) if name in variables}
    resolver.unset = {name for name, tensor in used.items() if tensor.data is None}
    main, final_names = resolver.rewrite_block(graph.main, used, 0)
    for name, tensor in used.items():
        if tensor.data is None:
            graph.limits.check_tensor(tensor.shape, DTYPES[tensor.type].itemsize, name)
            main.tensors[name] = replace(tensor, data=np.zeros(tensor.shape, DTYPES[tensor.type]))
    state = tuple(final_names[name] for name in used if final_names[name] != name)
    main.outputs += state
    return Graph(graph.version, main, resolver.blocks | {"main": main}, graph.limits, state)


class _ScopeResolver:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outer_names: dict[int, list[str]] = {}
        self._node_count = 0
        self.variables = {
            name: tensor
            for block in (*graph.blocks.values(), graph.main)
            for name, tensor in block.tensors.items()
            if tensor.variable
        }
        self.blocks: dict[str, Block] = {}
        """The new subgraphs. Each operator has separate copies, with the operands it needs."""
        self.unset: set[str] = set()
        """The variables that have no initial value and have not been written yet."""

    def _get_subgraphs(self, operator: Operator) -> dict[str, Block]:
        blocks, attributes = self._graph.blocks, operator.attributes.items()
        return {key: blocks[name] for key, name in attributes if "_graph" in key and name in blocks}

    def find_outer_names(self, block: Block, depth: int = 0) -> list[str]:
        """List the variables and undeclared tensors that `block` or its subgraphs use."""
        if id(block) not in self._outer_names:
            self._check_limits(depth)
            self._outer_names[id(block)] = []
            names = list(block.outputs)
            for operator in block.operators:
                names += operator.inputs + operator.outputs
                for subgraph in self._get_subgraphs(operator).values():
                    names += self.find_outer_names(subgraph, depth + 1)
            local_names = {name for name, tensor in block.tensors.items() if not tensor.variable}
            self._outer_names[id(block)] = [n for n in dict.fromkeys(names) if n not in local_names]
        return self._outer_names[id(block)]

    def rewrite_block(self, block: Block, outer: dict[str, Tensor], depth: int) -> tuple[Block, dict[str, str]]:
        """Return the rewritten `block`, and the final name of each non-constant in `outer`."""
        self._node_count += 1 + len(block.operators) + len(outer)
        self._check_limits(depth)
        new_block = Block(block.name, [], outer | block.tensors, list(block.inputs), [])
        aliases: dict[str, str] = {}
        for name, tensor in outer.items():
            if _is_constant(tensor):
                op = "CONST_SHAPE" if tensor.type == "SHAPE" else "CONST"
                new_block.operators.append(Operator(op, {}, [], [name]))
            else:
                new_block.inputs.append(name)
                aliases[name] = name
        for operator in block.operators:
            if operator.op != "VARIABLE" or operator.inputs:
                new_block.operators.append(self._rewrite_operator(operator, new_block, aliases, depth))
        new_block.outputs = self._resolve_names(block.outputs, aliases)
        return new_block, aliases

    def _rewrite_operator(self, operator: Operator, block: Block, aliases: dict[str, str], depth: int) -> Operator:
        op = "IDENTITY" if operator.op in VARIABLE_OPS else operator.op
        rewritten = Operator(op, dict(operator.attributes), self._resolve_names(operator.inputs, aliases), [])
        subgraphs = self._get_subgraphs(operator)
        outer_names = (name for subgraph in subgraphs.values() for name in self.find_outer_names(subgraph))
        outer = {name: block.tensors[name] for name in outer_names if name in block.tensors}
        carried = [name for name, tensor in outer.items() if not _is_constant(tensor)]
        rewritten.inputs += (aliases.get(name, name) for name in carried)
        for key, subgraph in subgraphs.items():
            if shadowed := (outer.keys() & subgraph.tensors.keys()) - self.variables.keys():
                raise UnconvertibleError(f"{min(shadowed)!r} names a tensor in {subgraph.name!r} and outside it")
            copy, final_names = self.rewrite_block(subgraph, outer, depth + 1)
            if key != "cond_graph":
                copy.outputs += (final_names[name] for name in carried)
            elif any(final_names[name] != name for name in carried):
                raise UnconvertibleError("the cond graph of a WHILE_LOOP writes a variable")
            rewritten.attributes[key] = f"{subgraph.name}.{len(self.blocks)}"
            self.blocks[rewritten.attributes[key]] = copy

        for name in operator.outputs:
            is_variable = name in self.variables and name in aliases
            rewritten.outputs.append(_add_ssa_value(name, block, aliases) if is_variable else name)
            self.unset.discard(name)
        rewritten.outputs += (_add_ssa_value(name, block, aliases) for name in carried)
        return rewritten

    def _resolve_names(self, names: list[str], aliases: dict[str, str]) -> list[str]:
        if unset := self.unset.intersection(names):
            raise InvalidTestError(f"the variable {min(unset)!r} is read before it has a value")
        return [aliases.get(name, name) for name in names]

    def _check_limits(self, depth: int) -> None:
        limits = self._graph.limits
        if depth > limits.max_depth:
            raise InvalidTestError(f"control flow is nested over {limits.max_depth} deep (--max-depth)")
        if self._node_count > limits.max_nodes:
            raise InvalidTestError(f"the graph expands beyond {limits.max_nodes} nodes (--max-nodes)")


def _is_constant(tensor: Tensor) -> bool:
    return tensor.data is not None and not tensor.variable


def _add_ssa_value(name: str, block: Block, aliases: dict[str, str]) -> str:
    tensor = block.tensors[name]
    new_name = f"{name}.{len(block.operators)}"
    while new_name in block.tensors:
        new_name += "'"
    block.tensors[new_name] = Tensor(new_name, tensor.type, tensor.shape)
    if tensor.variable:
        aliases[name] = new_name
    return new_name
