"""The adapter interface. It can be imported in another environment, which needs only numpy.

Jobs also pass through the main process, so even numpy is imported only where it is used.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from onnx_crosscheck import shell
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES, GraphSummary

if TYPE_CHECKING:
    import numpy as np

NUMPY_TYPES = {number: TYPE_NAMES[number] for number in range(1, 16)}
"""The ONNX element types that numpy has."""
_ONNX_TYPES: dict[object, int] = {}
# A constant, so that results do not depend on the machine, whose other cores run other workers.
_PRODUCTION_THREAD_COUNT = 2
_MAX_THREAD_COUNT = 1024
STRING = 8
ALWAYS = (b"",)
NoteKind = Literal["", "placement", "optimization", "transform", "retry"]
REDUCED_PRECISIONS = {
    "tf32-products": "TF32 operands in float32 products",
    "bfloat16-products": "bfloat16 operands in float32 products",
    "float16": "float16 arithmetic",
    "bfloat16": "bfloat16 arithmetic",
    "int8-activations": "int8 activations in products with dequantized weights",
    "flush-subnormals": "flushing subnormals to zero",
}
"""The names that `Adapter.list_reduced_precisions` may return, with their descriptions."""


class Unsupported(Exception):
    """The runtime has no kernel for this model, or would fall back to another provider."""


class Failed(Exception):
    """The runtime failed. Unlike other exceptions, it is reported without its type name."""


class Missing(Exception):
    """The runtime is unavailable. The message has installation instructions."""


class NeedsOption(ValueError):
    """A required option is missing."""


class Tensor(NamedTuple):
    """An ONNX element type, a shape, and the bytes of `raw_data` (for strings, a JSON list)."""

    type: int
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def from_numpy(cls, values: Any) -> Tensor:
        """Convert the array-like `values`. Raises Unsupported for a dtype that numpy lacks."""
        import numpy as np

        array = np.asarray(values)
        if array.dtype.kind in "OSU":
            encoded = json.dumps(array.ravel().tolist(), default=bytes.decode)
            return cls(STRING, array.shape, encoded.encode())
        if not _ONNX_TYPES:
            _ONNX_TYPES.update({np.dtype(n): i for i, n in NUMPY_TYPES.items() if i != STRING})
        if array.dtype not in _ONNX_TYPES:
            raise Unsupported(f"this adapter cannot return {array.dtype} tensors")
        if array.size > 1 << 16 and not any(array.strides):
            # A broadcast scalar, which `tobytes` would copy element by element.
            return cls(_ONNX_TYPES[array.dtype], array.shape, array.flat[:1].tobytes() * array.size)
        return cls(_ONNX_TYPES[array.dtype], array.shape, array.tobytes())

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a read-only array. Raises Unsupported for a type that numpy lacks."""
        import numpy as np

        if self.type == STRING:
            return np.array(json.loads(self.data), object).reshape(self.shape)
        if self.type not in NUMPY_TYPES:
            raise Unsupported(f"this adapter cannot pass tensors of ONNX type {self.type}")
        return np.frombuffer(self.data, NUMPY_TYPES[self.type]).reshape(self.shape)


class Job(NamedTuple):
    """A serialized `model` and the `inputs` to run it on."""

    model: bytes
    inputs: dict[str, Tensor]
    """By name, in the order of the model's inputs."""
    case: str | None = None
    """The id of the case whose model this is; None for a model derived from one."""
    repair_of: str | None = None
    """The id of a case that must be rejected, if this is its repaired model."""
    outline: GraphSummary | None = None
    """The model's nodes and types, if the adapter's `outline_if` requests them."""
    path: str | None = None
    """A model's file, only for an adapter that `reads_paths`. If `model` is empty, run the file.
    Otherwise `model` has external data in the file's directory, the working directory."""
    is_whole: bool = False
    """Whether this is a full model, whose nodes may fall back to the CPU if a note lists them."""
    input_set: int = 0
    """With `case`: the index of these inputs among the case's input sets."""
    derived_from: tuple[str, ...] = ()
    """The ids of the cases whose models were transformed or merged to produce this one."""
    keeps_session: bool = False
    """A later job may continue this job's session, if its `earlier_inputs` end with these inputs."""
    is_production: bool = False
    """Use the runtime's own defaults for memory planning and pre-packing, on at least two threads."""
    is_single_threaded: bool = False
    """Use one thread, despite `is_production` and `threads=`. It tests whether a failure needs threads."""
    earlier_inputs: tuple[dict[str, Tensor], ...] = ()
    """The input sets that the session runs first. Their outputs are discarded."""
    later_inputs: tuple[dict[str, Tensor], ...] = ()
    """The input sets that the session runs after `inputs`."""
    repeat_count: int = 1
    """How many times the session runs the sequence of `inputs` and `later_inputs`."""

    @property
    def has_several_runs(self) -> bool:
        return bool(self.earlier_inputs or self.later_inputs) or self.repeat_count > 1

    def split_input_sets(self) -> list[Job]:
        """Return a job of one run for `inputs` and each of `later_inputs`. An adapter gets only these."""
        if not self.has_several_runs:
            return [self]
        single_job = self._replace(earlier_inputs=(), later_inputs=(), repeat_count=1)
        all_inputs = enumerate((self.inputs, *self.later_inputs), self.input_set)
        return [single_job._replace(inputs=inputs, input_set=index) for index, inputs in all_inputs]

    @property
    def case_ids(self) -> tuple[str, ...]:
        case = self.case or self.repair_of
        return (case,) if case else self.derived_from

    @property
    def byte_count(self) -> int:
        all_inputs = *self.earlier_inputs, self.inputs, *self.later_inputs
        return len(self.model) + sum([len(tensor.data) for inputs in all_inputs for tensor in inputs.values()])

    @property
    def source(self) -> bytes | str:
        """The serialized model, or its path if it must be loaded from the file."""
        return self.model or self.path or b""


class ThreadPolicy:
    """Selects each job's thread count. `option` is the value of `threads=`, or "" for the default."""

    def __init__(self, option: str = "") -> None:
        if option and not (option.isascii() and option.isdecimal() and 1 <= int(option) <= _MAX_THREAD_COUNT):
            raise ValueError(f"threads must be an integer from 1 to {_MAX_THREAD_COUNT}, not {option!r}")
        self.requested_count = int(option) if option else None
        self.max_count = self.requested_count or _PRODUCTION_THREAD_COUNT

    def get_count(self, job: Job) -> int:
        """Return the number of threads for `job`, which is 1 or `max_count`."""
        is_threaded = (self.requested_count or job.is_production) and not job.is_single_threaded
        return self.max_count if is_threaded else 1


class Note(str):
    """A note on a result. Reports group notes by `kind`, regardless of their text."""

    kind: NoteKind

    def __new__(cls, text: str, kind: NoteKind = "") -> Note:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


class Answer(NamedTuple):
    """The outputs of a successful job."""

    outputs: Sequence[Tensor]
    """In the order of the model's outputs."""
    providers: Sequence[str] = ()
    """The providers that ran the nodes, if the runtime has several."""
    notes: Sequence[str] = ()
    """Phrases that qualify the result, such as "computed float16 in float32"."""
    read_inputs: Callable[[], Sequence[Tensor]] | None = None
    """Reads the runtime's input buffers again, if they are copies of `job.inputs`. A change is an error."""
    read_outputs: Callable[[], Sequence[Tensor]] | None = None
    """Reads the output buffers again, if the caller owns them. A change by a later run is an error."""

    @classmethod
    def from_buffers(cls, buffers: Sequence[Any], convert: Callable[[Any], Tensor]) -> Answer:
        """Return the outputs that `convert` reads from `buffers`, which no later run may change."""
        return cls(list(map(convert, buffers)), read_outputs=lambda: list(map(convert, buffers)))


Registration = tuple[str, int, int, Mapping[str, Sequence[str]]]
"""An operator, its first and last version, and the ONNX type strings of each type parameter."""


class Adapter:
    """The interface to one runtime. Options are passed as keyword arguments, all strings.

    The constructor raises Missing (or ImportError) if the runtime is not installed, and ValueError
    for an invalid option.
    """

    fork_safe: ClassVar[bool] = False
    """An instance holds no thread or device, so it is safe to fork.

    Its outputs must not depend on the order of the jobs.
    """
    outline_if: ClassVar[tuple[bytes, ...]] = ()
    """`Job.outline` is set if the model contains any of these byte strings, or for ALWAYS."""
    runs_any_model: ClassVar[bool] = True
    """False if the adapter has outputs only for the models of known cases."""
    can_race: ClassVar[bool] = True
    """False if it never uses threads or a device, so that only `--repeat` repeats its runs."""
    reads_paths: ClassVar[bool] = False
    """The adapter accepts `Job.path`, so weights need not be copied.

    A class that overrides `run` or `load` must set this itself.
    """
    repro_template: ClassVar[str | None] = None
    """The name of the Jinja template for repro.py, in the directory of the adapter's module."""
    thread_policy: ThreadPolicy | None = None
    """Set if the adapter runs each job on the number of threads that this policy selects."""
    has_memory_planner: ClassVar[bool] = False
    """`Job.is_production` enables an arena or a memory plan that other jobs lack."""

    def __new__(cls, *arguments: str, **options: str) -> Any:
        """Validate `options`. Python's TypeError would name the class, not the valid options."""
        import inspect

        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        named_parameters = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        valid_options = [p.name for p in named_parameters]
        if cls.__init__ is object.__init__ or all(p.kind != p.VAR_KEYWORD for p in parameters):
            for key in options:
                if key not in valid_options:
                    raise make_unknown_option_error(key, valid_options)
        for parameter in named_parameters[len(arguments) :]:
            if parameter.default is parameter.empty and parameter.name not in options:
                raise NeedsOption(f"it needs the option {parameter.name}=...")
        return super().__new__(cls)

    def describe(self) -> dict[str, str]:
        """Return entries for the results header: at least `version` and `device`."""
        return {}

    def requirements(self) -> Sequence[str]:
        """Return pinned pip requirements for repro.py. The prefix `npm:` marks an npm package."""
        return []

    def kernels(self) -> Sequence[Registration]:
        """Return the registered `ai.onnx` kernels, if the runtime can list them."""
        return []

    def list_reduced_precisions(self) -> Sequence[str]:
        """Return the keys of REDUCED_PRECISIONS that the options enable, for the oracle."""
        return []

    def is_device(self) -> bool:
        """Return whether it uses a device, so that `list_process_options` limits its processes."""
        return False

    def list_process_options(self) -> Sequence[Mapping[str, str]]:
        """For a device, return the option overrides of each process that may run concurrently."""
        return [{}]

    def keeps_no_state(self) -> bool:
        """Return whether jobs are independent, so that a failure requires no restart."""
        return self.fork_safe

    def shares_sessions(self) -> bool:
        """Return whether unrelated nodes in a session never affect each other. Not inherited."""
        return False

    def run(self, job: Job) -> Answer:
        """Load the model of `job` and run it on its inputs. Override this, or the next two.

        Each of the three raises Unsupported for a missing kernel. Any other exception is the
        verdict `error`.
        """
        return self.run_session(self.load(job), job)

    def load(self, job: Job) -> Any:
        """Return a session for the model of `job`. It must not depend on `job.inputs`."""
        raise NotImplementedError

    def run_session(self, session: Any, job: Job) -> Answer:
        """Run a `session` from `load` on the inputs of `job`. It may be called many times."""
        raise NotImplementedError


def make_unknown_option_error(key: str, valid_options: Sequence[str]) -> ValueError:
    """Return the error for the unknown option `key`, which lists `valid_options`."""
    choices = ", ".join([*valid_options, "jobs", "label", "launcher", "python", "widen"])
    reason = ", since its adapter cannot run a model on several threads" if key == "threads" else ""
    return ValueError(f"it has no option {key!r}{reason}; it takes {choices}")


def make_missing_error(reason: object, *requirements: str) -> Missing:
    """Return a Missing error with `reason` and the command that installs `requirements`."""
    return Missing(f"{reason}; run `{shell.format_pip_install(*requirements)}`")


def pin_requirements(*packages: str) -> list[str]:
    """Return `packages` as requirements pinned to the installed versions."""
    from importlib import metadata

    return [f"{package}=={metadata.version(package)}" for package in packages]


def find_distributions(module: str) -> list[str]:
    """Return the installed distributions that provide the top-level `module`."""
    from importlib import metadata

    # Python 3.9 lacks metadata.packages_distributions.
    record_line = re.compile(rf"^{module}(/|\.[\w.-]*(py|so|pyd),)", re.M)
    names = (
        distribution.metadata["Name"]
        for distribution in metadata.distributions()
        if module in (distribution.read_text("top_level.txt") or "").split()
        or record_line.search(distribution.read_text("RECORD") or "")
    )
    return list(dict.fromkeys(names))


def strip_directories(settings: Mapping[str, str]) -> dict[str, str]:
    """Replace each path in `settings` by its base name, since `describe` output is published."""
    return {key: os.path.basename(value) for key, value in settings.items()}
