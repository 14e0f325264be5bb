"""Settings shared by the Python and web builds of ONNX Runtime."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Mapping

from onnx_crosscheck.runtimes.adapter import make_unknown_option_error

INSERTED_CAST = b"InsertedPrecisionFreeCast"
"""The name prefix of the Casts that the CPU provider inserts for a missing float16 kernel."""
OPTION_NAMES = "opt", "threads", "session.KEY"
THREAD_POOL_ENTRIES = {"session.force_spinning_stop": "1"}
"""Pool threads spin during a run, as by default, but not after it, when the checker needs the cores."""

_FAST_MATH_KEY = "mlas.enable_gemm_fastmath_arm64_bfloat16"
_ACCURACY_LEVEL_KEY = "session.qdq_matmulnbits_accuracy_level"
# At the default level of 4, the MatMulNBits that is fused from DequantizeLinear and MatMul
# quantises its activations to int8. Level 1 keeps them in float32.
_FULL_PRECISION_ENTRIES = {_ACCURACY_LEVEL_KEY: "1"}


def add_default_entries(opt: str, entries: Mapping[str, str]) -> dict[str, str]:
    """Return the user's session `entries`, over the defaults for the optimisation level `opt`."""
    return {**(_FULL_PRECISION_ENTRIES if opt == "all" else {}), **entries}


def list_reduced_precisions(opt: str, entries: Mapping[str, str]) -> list[str]:
    """Return the reduced precisions that the session `entries` enable at the level `opt`."""
    is_arm64 = platform.machine().lower() in ("aarch64", "arm64")
    enabled = {
        "bfloat16-products": is_arm64 and entries.get(_FAST_MATH_KEY) == "1",
        # At levels 2 and 3, the kernels compute in the model's own type.
        "int8-activations": opt == "all" and entries.get(_ACCURACY_LEVEL_KEY) == "4",
        "flush-subnormals": entries.get("session.set_denormal_as_zero") == "1",
    }
    return [name for name, is_enabled in enabled.items() if is_enabled]


def validate_opt_level(opt: str) -> None:
    """Raise ValueError unless `opt` is an optimisation level."""
    if opt not in ("off", "basic", "all"):
        raise ValueError(f"opt must be off, basic or all (or auto), not {opt!r}")


def validate_entry_keys(keys: Iterable[str]) -> None:
    """Raise ValueError unless all `keys` are session configuration keys, which contain a dot."""
    for key in keys:
        if "." not in key:
            raise make_unknown_option_error(key, OPTION_NAMES)
