"""Minimisation of a sequence or a graph that reproduces a failure."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx import NodeProto

from onnx_cases.graph import traversal

if TYPE_CHECKING:
    from onnx_cases.graph.extraction import Sample
    from onnx_cases.model_analysis.indexed_model import SubgraphView

MAX_FUSED_NODES = 48
"""The approximate maximum number of nodes that a runtime fuses."""
# A graph of more nodes is halved first, since each candidate costs time in proportion to its size.
_MAX_SEARCHED_NODES = 128


def minimize_sequence[T](
    items: Sequence[T], is_sufficient: Callable[[list[T]], bool], max_chunk_count: int = 0
) -> list[T]:
    """Remove ever shorter chunks from `items` while the remainder `is_sufficient`.

    At least one item remains. With `max_chunk_count`, stop once there are that many chunks and
    none can be removed.
    """
    remaining, chunk_size = list(items), len(items)
    while chunk_size > 1 and len(remaining) > 1:
        chunk_size = (min(chunk_size, len(remaining)) + 1) // 2
        previous_count = len(remaining)
        for start in reversed(range(0, previous_count, chunk_size)):
            candidate = remaining[:start] + remaining[start + chunk_size :]
            if candidate and is_sufficient(candidate):
                remaining = candidate
        if max_chunk_count and len(remaining) == previous_count >= max_chunk_count * chunk_size:
            break
    return remaining


class GraphMinimizer[G: SubgraphView | Sample]:
    """Finds minimal failing subgraphs.

    `reproduce(graph, nodes, outputs)` extracts `nodes` from `graph`, replacing the other nodes'
    outputs with data. It returns that subgraph if it reproduces the failure, and otherwise None.
    """

    def __init__(self, reproduce: Callable[[G, Sequence[NodeProto], Sequence[str]], G | None]) -> None:
        self._reproduce = reproduce

    def find_failing_prefix(self, graph: G) -> G | None:
        """Return the shortest prefix of `graph` that reproduces the failure, if there is one."""
        if len(graph.nodes) > _MAX_SEARCHED_NODES:
            graph = self._try_prefix(graph, _MAX_SEARCHED_NODES) or graph
        while len(graph.nodes) > _MAX_SEARCHED_NODES:
            middle = len(graph.nodes) // 2
            suffix_nodes = graph.nodes[middle - MAX_FUSED_NODES :]
            if not (half := self._try_prefix(graph, middle) or self._try_nodes(graph, suffix_nodes)):
                break
            graph = half
        return _find_shortest(len(graph.nodes), lambda count: self._try_prefix(graph, count))

    def remove_upstream_nodes(self, graph: G, output: str) -> G:
        """Return the shortest suffix of the failing `graph` in which `output` still fails."""
        ancestors = self._reproduce(graph, traversal.prune_dead_nodes(graph.nodes, [output]), [output]) or graph
        graph = _find_shortest(len(ancestors.nodes), lambda count: self._try_suffix(ancestors, count)) or ancestors
        for node in graph.nodes[:-1] if len(graph.nodes) <= MAX_FUSED_NODES else ():
            other_nodes = [other for other in graph.nodes if other.output != node.output]
            if len(other_nodes) < len(graph.nodes) and set(traversal.get_consumed_names(node)).isdisjoint(
                traversal.get_produced_names(other_nodes)
            ):
                graph = self._try_nodes(graph, other_nodes) or graph
        return graph

    def remove_any_nodes(self, graph: G) -> None:
        """Delta-debug the nodes of the failing `graph`. This costs the most candidates."""
        minimize_sequence(graph.nodes, lambda nodes: bool(self.try_subset(graph, nodes)))

    def try_subset(self, graph: G, nodes: Sequence[NodeProto]) -> G | None:
        """Try the subgraph of `nodes`, with the outputs of its sink nodes as graph outputs."""
        consumed_names = {*graph.outputs, *(name for node in nodes for name in traversal.get_consumed_names(node))}
        sinks = (node for node in nodes if consumed_names.isdisjoint(node.output))
        return self._try_nodes(graph, nodes, traversal.get_produced_names(sinks))

    def _try_prefix(self, graph: G, count: int) -> G | None:
        """Try the first `count` nodes.

        Only values that later nodes consume become outputs, since another output could prevent a
        fusion.
        """
        nodes = graph.nodes[:count]
        consumed_names = {*traversal.get_external_names(graph.nodes[count:]), *graph.outputs}
        return self._reproduce(
            graph, nodes, [name for name in traversal.get_produced_names(nodes) if name in consumed_names]
        )

    def _try_suffix(self, graph: G, count: int) -> G | None:
        """Try the last `count` nodes, and the earlier nodes with constant outputs.

        A node that dequantises a weight often comes long before the one that it is fused with.
        """
        earlier_nodes = graph.nodes[: len(graph.nodes) - count]
        constant_nodes = [node for node in earlier_nodes if graph.constants.issuperset(node.output)]
        return self._try_nodes(graph, [*constant_nodes, *graph.nodes[len(earlier_nodes) :]])

    def _try_nodes(self, graph: G, nodes: Sequence[NodeProto], extra_outputs: Sequence[str] = ()) -> G | None:
        """Try those of `nodes` that the outputs of `graph` and `extra_outputs` depend on."""
        produced = set(traversal.get_produced_names(nodes))
        outputs = [name for name in (*graph.outputs, *extra_outputs) if name in produced]
        return self._reproduce(graph, traversal.prune_dead_nodes(nodes, outputs), outputs)


def _find_shortest[G](max_count: int, try_count: Callable[[int], G | None]) -> G | None:
    """Return the result of `try_count` for the smallest failing count up to `max_count`.

    Counts grow from 1, since small subgraphs run quickly and failures are often early.
    """
    passing_count, count = 0, min(1, max_count)
    while not (shortest := try_count(count)):
        if count == max_count:
            return None
        passing_count, count = count, min(count * 4, max_count)
    while count - passing_count > 1:
        middle = (passing_count + count) // 2
        if shorter := try_count(middle):
            shortest, count = shorter, middle
        else:
            passing_count = middle
    return shortest
