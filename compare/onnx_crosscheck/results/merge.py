"""Merging of shards, or of runs on different runtimes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from onnx_cases.sources.suite_registry import is_suite
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import join_truncated
from onnx_crosscheck.results.rows import Header, Results, Row, Runtime


def merge_results(parts: Iterable[Results]) -> Results:
    """Return `parts` as the results of one run. Raises CannotRun if they conflict."""
    parts = list(parts)
    rows: dict[tuple[str, str], Row] = {}
    for part in parts:
        for row in part.rows:
            existing = rows.setdefault(row.key, row)
            if (existing.verdict, existing.fails()) != (row.verdict, row.fails()):
                raise CannotRun(
                    f"the results disagree on {row.case!r} ({existing.verdict} and "
                    f"{row.verdict}): compare them with `diff`"
                )
    merged = Results(_merge_headers([part.header for part in parts]), list(rows.values()))
    merged.sort()
    return merged


def _merge_headers(headers: Sequence[Header]) -> Header:
    runtimes: dict[str, Runtime] = {}
    for runtime in (runtime for header in headers for runtime in header.runtimes):
        existing = runtimes.setdefault(runtime.label, runtime)
        if existing.facts.get("version") != runtime.facts.get("version"):
            raise CannotRun(
                f"the results hold two versions of {runtime.label!r}: give each its own "
                "label= to see them side by side, or compare them with `diff`"
            )
    if any(h.settings.get("target", {}) != headers[0].settings.get("target", {}) for h in headers):
        raise CannotRun(
            "the results were made with different --opset, --dynamic, --inputs, --dim or --seed: "
            "compare them with `diff`"
        )
    paths = [path for header in headers for path in header.settings.get("paths", [])]
    missing_parts = [h.lacks or "a run was interrupted" for h in headers if not h.complete]
    missing_parts += _find_missing_shards(headers)
    merged = msgspec.structs.replace(
        headers[0],
        format=min(header.format for header in headers),
        versions=headers[0].versions | _merge_suite_releases(headers),
        runtimes=list(runtimes.values()),
        settings=headers[0].settings
        | {
            "shard": None,
            "shard_of": None,
            "paths": list(dict.fromkeys(paths)),
            "strict": any(header.settings.get("strict") for header in headers),
        },
        dropped={label: reason for h in headers for label, reason in h.dropped.items() if label not in runtimes},
        whole=list(dict.fromkeys(path for header in headers for path in header.whole)),
        complete=not missing_parts,
        lacks=join_truncated(dict.fromkeys(missing_parts), 4, "; "),
    )
    merged.set_skipped_files({path: text for h in headers for path, text in h.passed_over_files.items()})
    if merged.format == 1:
        # Format 1 only counts the skipped files, and each shard counts them all.
        counts = {str(header.settings.get("paths")): header.passed_over for header in headers}
        merged.passed_over = sum(counts.values())
    return merged


def _merge_suite_releases(headers: Iterable[Header]) -> dict[str, str]:
    """Return the commit or release of each named suite in `headers`."""
    releases: dict[str, str] = {}
    for name, release in (pair for header in headers for pair in header.versions.items()):
        if is_suite(name) and releases.setdefault(name, release) != release:
            raise CannotRun(f"the results hold {name} at both {releases[name]} and {release}: compare them with `diff`")
    return releases


def _find_missing_shards(headers: Iterable[Header]) -> list[str]:
    """Describe the shards that `headers` lack, for each set of cases and each runtime."""
    indices_by_run = defaultdict(set)
    for header in headers:
        index, count = header.settings.get("shard") or (1, 1)
        for runtime in header.runtimes:
            indices_by_run[header.settings.get("shard_of"), runtime.label, count].add(index)
    missing = []
    for (_, label, count), indices in indices_by_run.items():
        if missing_shards := [f"{i}/{count}" for i in range(1, min(count, 9999) + 1) if i not in indices]:
            missing.append(f"no shard {join_truncated(missing_shards, 8)} on {label}")
    return missing
