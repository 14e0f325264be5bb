"""BERT's embedding layer: a sum of table rows, then a layer normalisation."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnx_cases import dtypes
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor, propagate_flags
from onnx_cases.oracle.ops.contrib.activation import add_skip
from onnx_cases.oracle.ops.contrib.qlinear import dequantize
from onnx_cases.oracle.ops.indexing import gather
from onnx_cases.oracle.ops.normalization import layer_normalization
from onnx_cases.oracle.registry import op


def _gather_rows(
    tables: Sequence[IntervalTensor | None],
    word_ids: IntegerInterval,
    position_ids: IntegerInterval | None,
    segment_ids: IntegerInterval | None,
) -> list[IntervalTensor]:
    """Return the rows of the word, position and optional segment `tables`. A negative id is illegal."""
    if word_ids.rank != 2 or (segment_ids is None) != (tables[2] is None):
        raise UndefinedBehaviorError("input_ids must be a matrix, and segment_ids needs segment_embedding")
    position_ids = position_ids or word_ids.make_constant(np.arange(word_ids.shape[1]))
    rows = []
    for table, ids in zip(tables, (word_ids, position_ids, segment_ids), strict=True):
        if table and ids:
            check_size((*word_ids.shape, table.shape[1]), table.dtype)
            rows.append(gather(table, ids.mark_undefined(ids.value < 0, ILLEGAL).expand(word_ids.shape), axis=0))
    return rows


def _normalize_sum(
    rows: Sequence[FloatInterval],
    gamma: FloatInterval,
    beta: FloatInterval,
    mask: IntegerInterval | None,
    epsilon: float,
) -> tuple[FloatInterval, IntegerInterval, FloatInterval]:
    """Return the normalised sum of `rows`, the length of each row of `mask`, and the sum."""
    total = add_skip(rows[0], rows[1], None)
    if len(rows) > 2:
        total = (total + rows[2]).extend_bounds(rows[0] + rows[2] + rows[1]).extend_bounds(rows[1] + rows[2] + rows[0])
    y, _, _ = layer_normalization(total, gamma, beta, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT)
    if mask is None:
        zeros = np.zeros(y.shape[0], dtypes.INT32)
        return y, IntegerInterval(dtypes.INT32, zeros, tracks_bounds=y.tracks_bounds).mark_undefined(True), total
    # "The position of the first 0, or the number of words" is unique only for ones followed by zeros.
    lengths = (mask.value == 1).sum(1, dtypes.INT32)
    is_prefix = (mask.value == (np.arange(mask.shape[1]) < lengths[:, None])).all(1)
    flags = propagate_flags(mask.get_uncertainty_flags(), lambda is_flagged: is_flagged.sum(1))
    return y, mask.with_arrays(lengths).add_flags(flags).mark_undefined(~is_prefix), total


@op("EmbedLayerNormalization", domain=CONTRIB_DOMAIN)
def embed_layer_normalization(
    word_ids: IntegerInterval, segment_ids: IntegerInterval | None, word_table: IntervalTensor,
    position_table: IntervalTensor, segment_table: IntervalTensor | None, gamma: IntervalTensor,
    beta: IntervalTensor, mask: IntegerInterval | None = None, position_ids: IntegerInterval | None = None, *,
    epsilon: float, mask_index_type: int = 1,
) -> tuple[IntervalTensor, ...]:  # fmt: skip
    """Only the gathered rows are widened, since a table is often most of a model."""
    rows = _gather_rows((word_table, position_table, segment_table), word_ids, position_ids, segment_ids)
    zero = FloatInterval(gamma.dtype, np.zeros(()), tracks_bounds=gamma.tracks_bounds)
    *terms, scale, bias = (zero.map_monotonic(np.add, x).allow_flush() for x in (*rows, gamma, beta))
    y, lengths, total = _normalize_sum(terms, scale, bias, mask, epsilon)
    return y.allow_flush(), lengths.mark_undefined(not mask_index_type), total.allow_flush()


@op("QEmbedLayerNormalization", domain=CONTRIB_DOMAIN)
def qembed_layer_normalization(
    word_ids: IntegerInterval, segment_ids: IntegerInterval | None, word_table: IntegerInterval,
    position_table: IntegerInterval, segment_table: IntegerInterval | None, gamma: IntegerInterval,
    beta: IntegerInterval, mask: IntegerInterval | None, *parameters: FloatInterval | IntegerInterval | None,
    epsilon: float,
) -> tuple[IntervalTensor, ...]:  # fmt: skip
    """`parameters` has the scales of the three tables, `gamma` and `beta`, and then their zero points."""
    rows = _gather_rows((word_table, position_table, segment_table), word_ids, None, segment_ids)
    operands = *rows, *[None] * (3 - len(rows)), gamma, beta
    triples = zip(operands, parameters[:5], parameters[5:], strict=True)
    *terms, scale, bias = (dequantize(*triple) for triple in triples if triple[0])
    return _normalize_sum(terms, scale, bias, mask, epsilon)[:2]
