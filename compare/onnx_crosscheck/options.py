"""The case filter and conversion options that the command, the Python API and pytest share."""

import dataclasses
import os
import random
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from onnx_cases import cache
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.sources.selection import CaseFilter
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.results.output_directory import find_header

Strings = str | Iterable[str] | None
type Seed = int | Literal["random"] | None
_Path = str | os.PathLike[str]
_MIN_OPSET = 13
_MAX_REPEAT = 10**6
_MAX_RANDOM_SEED = 10**9


class Options(TypedDict, total=False):
    """Keyword arguments that correspond to the command's options. See docs/usage.md."""

    operators: Strings
    types: Strings
    exclude: Strings
    cases: Strings
    opset: int | None
    dynamic: bool
    inputs: _Path | Iterable[_Path] | None
    dims: Mapping[str, int] | None
    seed: Seed
    repeat: int | None


def parse_options(options: Mapping[str, Any]) -> tuple[CaseFilter, ConversionOptions]:
    """Build the case filter and conversion options from `options`, ignoring unrelated keys."""

    def get_strings(name: str) -> tuple[str, ...]:
        value = options.get(name) or ()
        items = [value] if isinstance(value, str | os.PathLike) else value
        return tuple(os.fspath(item) for item in items)

    def get_supplied(fields: Iterable[str]) -> dict[str, Any]:
        return {name: options[name] for name in fields if options.get(name) is not None}

    case_filter = CaseFilter(*map(get_strings, ["keyword", "operators", "types", "exclude", "cases"]))
    conversion_options = ConversionOptions(
        Limits(**get_supplied(field.name for field in dataclasses.fields(Limits))),
        inputs=get_strings("inputs"),
        dims=tuple(sorted(dict(options.get("dims") or ()).items())),
        **get_supplied(["opset", "dynamic", "seed", "repeat"]),
    )
    _validate_options(conversion_options)
    return case_filter, conversion_options


def _validate_options(options: ConversionOptions) -> None:
    if options.opset is not None:
        from onnx_cases.graph.schemas import get_latest_opset

        if not _MIN_OPSET <= options.opset <= (latest := get_latest_opset()):
            raise CannotRun(
                f"--opset must be {_MIN_OPSET} or later, up to the installed onnx's {latest}, not {options.opset}"
            )
    if options.seed < 0 or any(size < 0 for _, size in options.dims):
        raise CannotRun("--seed and --dim take non-negative integers")
    if options.repeat is not None and not (isinstance(options.repeat, int) and 1 <= options.repeat <= _MAX_REPEAT):
        raise CannotRun(f"--repeat must be an integer from 1 to {_MAX_REPEAT:,}, not {options.repeat!r}")
    for path in options.inputs:
        if not os.path.isfile(path):
            raise CannotRun(f"{path}: no such file (--inputs)")


def resolve_seed(seed: Seed, resumed_directory: str | None = None, is_shard: bool = False) -> int | None:
    """Replace a `seed` of "random" with a number, or with the seed of `resumed_directory`."""
    if seed != "random":
        if isinstance(seed, str):
            raise CannotRun(f'seed must be a non-negative integer or "random", not {seed!r}')
        return seed
    if is_shard:
        raise CannotRun("--seed random would give each shard different cases: pass every shard the same number")
    if resumed_directory and (header := find_header(resumed_directory)):
        return int(header.settings.get("target", {}).get("seed", 0))
    # The caller may have seeded the global generator of `random`.
    return random.SystemRandom().randrange(1, _MAX_RANDOM_SEED)


def parse_keywords(
    keyword: Strings, options: Options, resumed_directory: str | None = None, is_shard: bool = False
) -> tuple[CaseFilter, ConversionOptions]:
    """Parse the `keyword` and `options` of an API call. Other parameters go to `resolve_seed`."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    seed = resolve_seed(options.get("seed"), resumed_directory, is_shard)
    if options.get("seed") == "random":
        cache.print_progress(f"seed={seed}")
    return parse_options({"keyword": keyword, **options, "seed": seed})


def serialize_options(options: ConversionOptions) -> dict[str, Any]:
    """Return the non-default `options`, without limits, as JSON that `parse_options` accepts."""
    defaults = ConversionOptions(options.limits)
    changed = {key: value for key, value in vars(options).items() if value != getattr(defaults, key)}
    if paths := options.inputs:
        # One path is stored as a string, so that `merge` and `--resume` match earlier results.
        changed["inputs"] = list(paths) if len(paths) > 1 else paths[0]
    return changed | ({"dims": dict(options.dims)} if options.dims else {})


def format_arguments(options: Mapping[str, Any]) -> list[str]:
    """Format stored `options` and limits as command-line arguments."""
    remaining, arguments = dict(options), []
    for name, size in remaining.pop("dims", {}).items():
        arguments.append(f"--dim={name}={size}")
    paths = remaining.pop("inputs", [])
    arguments += (f"--inputs={path}" for path in ([paths] if isinstance(paths, str) else paths))
    for name, value in remaining.items():
        if value != getattr(Limits, name, None):
            arguments.append(f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}")
    return arguments
