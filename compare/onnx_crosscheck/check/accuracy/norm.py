"""The bounds on an output's aggregate error."""

import numpy as np

from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis import norms


def check_norm(expected: ExpectedOutput, actual: Array) -> str:
    """Describe the bound in `expected.norm` that the flat `actual` exceeds. Empty if none."""
    if not expected.norm:
        return ""
    mask, values = norms.get_compared_values(expected)
    errors = actual[mask].astype(np.float64) - values
    if not np.isfinite(errors).all():
        # Such an element is outside its own interval.
        return ""
    max_rms_error, max_scale_error = expected.norm
    scale_error = norms.compute_scale_error(values, errors)
    rms_error = norms.compute_rms(errors)
    if max_scale_error is not None and abs(scale_error) > max_scale_error:
        return (
            f"the output is scaled by {round(1 + scale_error, 7) + 0:.7g} "
            f"(scale error {abs(scale_error):.3g}, allowed {max_scale_error:.3g})"
        )
    if rms_error > max_rms_error:
        return (
            f"the RMS error is {rms_error:.3g}, allowed {max_rms_error:.3g}, "
            f"for an expected RMS of {norms.compute_rms(values):.3g}"
        )
    return ""
