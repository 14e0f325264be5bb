"""Parse the runtime specification `NAME[:key=value,...]`."""

import functools
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onnx_crosscheck import runtimes
from onnx_crosscheck.errors import CannotRun

if TYPE_CHECKING:
    from onnx_cases.case import Case

DEFAULT_RUNTIME = "ort-cpu:opt=auto,label=ort-cpu"
OPTIONAL_RUNTIMES = ("ort-cuda:opt=auto,label=ort-cuda",)
"""The default runtimes that are skipped if they are unavailable."""
DEFAULT_RUNTIMES = (DEFAULT_RUNTIME, *OPTIONAL_RUNTIMES)
DEFAULT_TIMEOUT = 60.0
# These treat ZipMap and DictVectorizer as the oracle does, or cannot run a rewritten model.
_WITHOUT_MAP_TRANSFORMS = frozenset(["ort", "ort-cpu", "ort-cuda", "ort-tensorrt", "ort-webgpu", "oracle", "outputs"])


@dataclass(frozen=True, eq=False)
class RuntimeSpec:
    """A runtime and its options, parsed from `text`."""

    text: str
    name: str
    adapter: str
    options: dict[str, str]
    """The adapter-specific options. The fields below are common to all runtimes."""
    label: str
    jobs: int | None
    python: str | None
    """An interpreter or an environment's directory, as the user specified it."""
    transform_options: dict[str, str]
    """The options that select transforms."""
    launcher: tuple[str, ...] = ()
    """A command, such as compute-sanitizer, that runs the runtime's interpreter."""
    optimized: "RuntimeSpec | None" = None
    """With `opt=auto`: the same runtime and label with `opt=all`. This one then has no `opt`."""

    def select_variant(self, case: "Case") -> "RuntimeSpec":
        """Return the runtime that runs `case`, which is this one unless it has `opt=auto`."""
        return self.optimized if self.optimized and (case.is_standalone or case.suite == "graphs") else self

    def list_variants(self) -> "list[RuntimeSpec]":
        """Return the runtimes that `select_variant` may return."""
        return [self, self.optimized] if self.optimized else [self]

    @property
    def transforms(self) -> list[str]:
        """The names of the transforms that apply to its jobs, in order."""
        map_transforms = [] if self.name in _WITHOUT_MAP_TRANSFORMS else ["zipmap", "dict-vectorizer"]
        return [*map_transforms, *self.transform_options]

    @functools.cached_property
    def process_key(self) -> str:
        """The specification with only the options that affect the runtime's process."""
        return self._format_spec(self.options)

    @functools.cached_property
    def key(self) -> str:
        """Equal for two runtimes that differ only in `label` and `jobs`."""
        return self._format_spec(self.options | self.transform_options)

    def _format_spec(self, options: dict[str, str]) -> str:
        """Format this runtime's name, environment and launcher, with `options`."""
        common_options = {"python": self.python, "launcher": shlex.join(self.launcher)}
        pairs = sorted(pair for pair in (options | common_options).items() if pair[1])
        text = ",".join(f"{key}={value}" for key, value in pairs)
        return f"{self.name}:{text}" if pairs else self.name

    @property
    def implementation_key(self) -> tuple[str | None, ...]:
        """A key that is equal for runtimes that are one implementation with different settings."""
        name, module = self.name, self.options.get("module")
        provider = self.options.get("provider")
        if name == "backend" and re.match(r"onnxruntime\b", module or ""):
            name, module, provider = "ort", None, self.options.get("device", "CPU")
        if name == "ort" and provider:
            provider = re.sub(r"(executionprovider)?(:\d+)?$", "", provider.lower())
            name, provider = f"ort-{'cuda' if provider == 'gpu' else provider}", None
        # The web build is compiled from the CPU provider's kernels.
        return "ort-cpu" if name == "ort-web" else name, module, provider

    def get_process_count(self, device_slot_count: int | None, worker_count: int) -> int:
        """Return how many of `worker_count` workers may run this runtime concurrently."""
        return min(worker_count, self.jobs or device_slot_count or worker_count)

    @functools.cached_property
    def unoptimized(self) -> "RuntimeSpec | None":
        """The same runtime with graph optimisation off, if it is on."""
        if self.options.get("opt", "off") == "off":
            return None
        options = {key: value for key, value in self.options.items() if key != "opt"}
        return parse_spec(self._format_spec(options | self.transform_options))


@functools.cache
def parse_spec(text: str) -> RuntimeSpec:
    """Parse the specification `text`. Raises CannotRun if it is invalid."""
    name, _, option_text = text.partition(":")
    adapter = runtimes.BUILT_IN.get(name) or runtimes.find_installed_runtimes().get(name)
    if not adapter:
        raise CannotRun(f"no runtime is named {name!r}; there are {', '.join(runtimes.find_installed_runtimes())}")
    options: dict[str, str] = {}
    # A comma that no `key=` follows is part of a value, such as a path.
    for pair in re.split(r",(?=[\w.-]+=)", option_text) if option_text else ():
        key, equals, value = pair.partition("=")
        if not (key and equals and value) or key in options:
            raise CannotRun(f"{text}: write each option once, as key=value, not {pair!r}")
        options[key] = value
    jobs, widen = options.pop("jobs", None), options.pop("widen", "false")
    if jobs and not (jobs.isdecimal() and int(jobs) > 0):
        raise CannotRun(f"{text}: jobs must be a positive integer")
    if widen not in ("true", "false"):
        raise CannotRun(f"{text}: widen must be true or false")
    label, python = options.pop("label", text), options.pop("python", None)
    try:
        launcher = tuple(shlex.split(options.pop("launcher", "")))
    except ValueError as error:
        raise CannotRun(f"{text}: launcher is not a command: {error}") from None
    job_count = int(jobs) if jobs else None
    transform_options = {"widen": widen} if widen == "true" else {}
    runtime = RuntimeSpec(text, name, adapter, options, label, job_count, python, transform_options, launcher)
    # The option `opt` of another adapter has its own values.
    if options.get("opt") == "auto" and adapter.startswith("onnx_crosscheck.runtimes.ort."):
        del options["opt"]
        return replace(runtime, optimized=replace(runtime, options={"opt": "all"} | options))
    return runtime


def parse_specs(texts: str | Iterable[str]) -> list[RuntimeSpec]:
    """Parse the distinct `texts`. Raises CannotRun for a duplicate label."""
    specs = [parse_spec(text) for text in dict.fromkeys([texts] if isinstance(texts, str) else texts)]
    labels = [spec.label for spec in specs]
    if duplicate := next((label for label in labels if labels.count(label) > 1), None):
        raise CannotRun(f"two runtimes are labelled {duplicate!r}")
    return specs
