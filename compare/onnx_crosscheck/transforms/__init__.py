"""Steps that rewrite a job before a runtime runs it. `RuntimeSpec.transforms` selects them."""

import pkgutil
from collections.abc import Callable
from typing import Protocol

from onnx_crosscheck.runtimes.adapter import Job

# They are imported on first use.
_TRANSFORMS = {
    "zipmap": "map_operators:ZipMapFallback",
    "dict-vectorizer": "map_operators:DictVectorizerRank",
    "widen": "type_promotion:TypePromotion",
}

type SupportQuery = Callable[[Job], bool]
"""Runs a job on the runtime, and returns False if it is reported as unsupported."""


class Transform(Protocol):
    """An instance serves one runtime, so it may cache what that runtime supports."""

    def apply(self, job: Job, is_supported: SupportQuery) -> tuple[Job, list[str]]:
        """Return the job to run in place of `job`, which may be `job`, and notes for its row."""


def load_transform(name: str) -> Transform:
    """Return a new instance of the transform `name`."""
    transform: Transform = pkgutil.resolve_name(f"{__name__}.{_TRANSFORMS[name]}")()
    return transform
