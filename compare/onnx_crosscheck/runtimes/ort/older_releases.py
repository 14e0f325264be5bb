"""ONNX Runtime's own operators gain types, attributes and operands, but never a version.

So an older release reports a valid node of a later one as invalid.
"""

from __future__ import annotations

import functools
import re

from onnx_crosscheck.runtimes.adapter import Unsupported
from onnx_crosscheck.runtimes.ort import errors, installation

SIGNATURE_RELEASE = 1, 32
"""The release whose signatures the oracle has, in contrib_schemas.json."""
_SIGNATURE_ERRORS = [
    (r"Unrecognized attribute: (?P<feature>\w+) for operator (?P<op>\w+)", "no attribute {feature} of {op}"),
    (
        r"schema\([\w.]*::(?P<op>\w+):1\) has (?P<kind>input|output) size (?P<feature>\d+) not in range",
        "no {op} with an {kind} count of {feature}",
    ),
    # The type of an inserted cast is the runtime's own choice.
    (
        r"Type '(?P<feature>[^']+)' of input parameter \((?!Inserted).*?\) of operator \((?P<op>\w+)\)",
        "no {op} of {feature}",
    ),
]


@functools.cache
def _list_own_operators() -> set[str]:
    schemas = installation.binding.get_all_operator_schema()
    return {schema.name for schema in schemas if schema.domain == "com.microsoft"} | {"SimplifiedLayerNormalization"}


def classify_load_error(error: Exception) -> Exception:
    """Return Unsupported if `error` rejects a signature that a later release may have. Otherwise classify it."""
    if installation.RELEASE < SIGNATURE_RELEASE:
        for pattern, template in _SIGNATURE_ERRORS:
            if (match := re.search(pattern, str(error))) and match["op"] in _list_own_operators():
                return Unsupported(f"this release has {template.format_map(match.groupdict())}")
        if "GetFusedActivationAttr" in str(error):
            return Unsupported("this release cannot fuse that activation")
    return errors.classify_ort_error(error)
