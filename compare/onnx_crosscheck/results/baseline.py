"""The baseline: an editable TOML file of expected failures, for version control."""

import json
import os
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from onnx_cases.sources.suite_registry import is_suite
from onnx_crosscheck import atomic_write, system
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.results.expected_failures import ExpectedFailure
from onnx_crosscheck.results.manifest import CaseManifest
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Results, Row

FORMAT = 3
# The table of the rows whose runtime is null.
_TESTS_TABLE = "(tests)"
# A comment that differs from these lines is the user's, so their text is part of the format.
_HEADER_COMMENT = """\
# Known failures, for onnx-crosscheck --baseline. A case that is not listed must pass.
# Put a reason or a link in `reason`: --update-baseline keeps it.
"""
_MANIFEST_COMMENT = "# The tests that must go on being judged, by source. Not for editing."
_MANIFEST_TABLES = {"documented": True, "undocumented": False}


@dataclass
class Baseline:
    """The expected failures by runtime label and case id, and the manifest of cases."""

    runtimes: dict[str, dict[str, ExpectedFailure]] = field(default_factory=dict)
    text: str = field(default="", compare=False)
    """The file's original text, from which comments are preserved."""
    manifest: CaseManifest = field(default_factory=CaseManifest)

    @property
    def labels(self) -> list[str]:
        return [label for label in self.runtimes if label != _TESTS_TABLE]

    def covers_runtime(self, row: Row) -> bool:
        """Return whether the baseline applies to the runtime of `row`, listed or not."""
        return row.runtime is None or row.runtime in self.runtimes

    def get_entry(self, row: Row) -> ExpectedFailure | None:
        """Return the entry for `row`, if there is one."""
        return self.runtimes.get(row.runtime or _TESTS_TABLE, {}).get(row.case)

    def update(self, results: Results) -> None:
        """Merge in `results`. Entries outside the scope of that run are unchanged."""
        for runtime in results.header.runtimes:
            self.runtimes.setdefault(runtime.label, {})
        missing_cases = {case for cases in self.manifest.find_missing_cases(results).values() for case in cases}
        for table in self.runtimes.values():
            for case in missing_cases & table.keys():
                del table[case]
        self.manifest.update(results)
        test_row_cases = {row.case for row in results.rows if row.runtime is None}
        for row in results.rows:
            previous = self.runtimes.get(row.runtime or _TESTS_TABLE, {}).pop(row.case, None)
            # A file that could not be read was listed under its own name.
            for case in {row.case, row.case.partition("::")[0]} - test_row_cases:
                self.runtimes.get(_TESTS_TABLE, {}).pop(case, None)
            # One run of a flaky case shows neither that it is fixed nor that it always fails.
            is_retained = (
                previous and previous.verdict == "flaky" != row.verdict and not previous.describe_regression(row)
            )
            if is_retained or row.verdict not in PASSING_VERDICTS:
                entry = (
                    previous
                    if previous and is_retained
                    else ExpectedFailure.from_row(row, previous.reason if previous else "")
                )
                self.runtimes.setdefault(row.runtime or _TESTS_TABLE, {})[row.case] = entry

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the baseline to `path` atomically, preserving the user's comments."""
        comments = _extract_comments(self.text)
        lines = [_HEADER_COMMENT, *comments.get((), []), f"format = {FORMAT}"]
        for label, cases in sorted(self.runtimes.items()):
            lines += ["", *comments.get((label,), []), f"[runtimes.{_quote_string(label)}]"]
            for case, failure in sorted(cases.items()):
                lines += comments.get((label, case), [])
                entry = msgspec.to_builtins(failure) | {"reason": failure.reason}
                lines.append(f"{_quote_string(case)} = {_format_value(entry)}")
        lines += ["", _MANIFEST_COMMENT]
        for table, is_documented in _MANIFEST_TABLES.items():
            lines.append(f"[{table}]")
            for source, listed in sorted(self.manifest.sources.items()):
                ids = [_quote_string(case) for case in sorted(listed) if listed[case] == is_documented]
                key = _quote_string(_make_relative(source, _get_directory(path)))
                if len(ids) > 1:
                    lines += f"{key} = [", *(f"    {case}," for case in ids), "]"
                elif ids:
                    lines.append(f"{key} = [{ids[0]}]")
            lines.append("")
        atomic_write.write_file(path, "\n".join(lines))


def _get_directory(path: str | os.PathLike[str]) -> str:
    return os.path.dirname(os.path.abspath(path))


def _make_relative(source: str, directory: str) -> str:
    return source if is_suite(source) else atomic_write.get_relative_path(source, directory)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_format_value(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return _quote_string(value) if isinstance(value, str) else repr(value)


def _quote_string(text: str) -> str:
    # A JSON string is a TOML string, except that TOML also forbids a bare DEL.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _extract_comments(text: str) -> dict[tuple[str, ...], list[str]]:
    """Return the user's comments in `text`, by the table or entry that they precede or follow."""
    generated_lines = {*_HEADER_COMMENT.splitlines(), _MANIFEST_COMMENT}
    # tomlkit preserves comments but is slow, so it is used only if there may be a user's comment.
    if all(line in generated_lines for line in text.splitlines() if "#" in line):
        return {}
    import tomlkit
    from tomlkit import items

    comments: dict[tuple[str, ...], list[str]] = defaultdict(list)
    pending: list[str] = []

    def visit_container(container: tomlkit.container.Container, path: tuple[str, ...]) -> None:
        for key, item in container.body:
            if isinstance(item, items.Whitespace):
                continue
            if item.trivia.comment and item.trivia.comment.strip() not in generated_lines:
                pending.append(item.trivia.comment.strip())
            if key and (item_path := (*path, key.key)) != ("runtimes",):
                comments[item_path[1:3] if item_path[0] == "runtimes" else ()] += pending
                pending.clear()
            if key and isinstance(item, items.Table):
                visit_container(item.value, (*path, key.key))

    visit_container(tomlkit.parse(text), ())
    comments[()] += pending
    return comments


def read_baseline(path: str | os.PathLike[str], missing_ok: bool = False) -> Baseline:
    """Read the baseline at `path`. With `missing_ok`, a missing or empty file is an empty one."""
    if missing_ok and not os.path.lexists(path):
        return Baseline()
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if missing_ok and not text.strip():
            return Baseline()
        document = tomllib.loads(text)
        version = document.pop("format", None)
        if isinstance(version, int) and version > FORMAT:
            raise ValueError(f"format {version} is not known; is it from a newer release?")
        manifest = _parse_manifest(document, _get_directory(path)) if version in (2, FORMAT) else CaseManifest()
        if version not in (1, 2, FORMAT) or document.keys() - {"runtimes"}:
            raise ValueError(f"it must hold `format = {FORMAT}` and tables under `runtimes`")
        tables = msgspec.convert(document.get("runtimes", {}), dict[str, dict[str, object]])
        runtimes = {
            label: {case: _parse_entry(entry, label, case) for case, entry in table.items()}
            for label, table in tables.items()
        }
        return Baseline(runtimes, text, manifest)
    except FileNotFoundError:
        raise CannotRun(f"{path}: no such baseline; create it with --update-baseline") from None
    except OSError as error:
        raise CannotRun(f"{path}: {error.strerror}") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise CannotRun(f"{path}: not a baseline: {error}") from None


def _parse_manifest(document: dict[str, object], directory: str) -> CaseManifest:
    manifest = CaseManifest()
    for table, is_documented in _MANIFEST_TABLES.items():
        if table not in document:
            raise ValueError(f"the table [{table}] is missing; was the file truncated?")
        for source, cases in msgspec.convert(document.pop(table), dict[str, list[str]]).items():
            path = source if is_suite(source) else os.path.normpath(os.path.join(directory, source))
            manifest.sources.setdefault(path, {}).update(dict.fromkeys(cases, is_documented))
    return manifest


def update_baseline(path: str, results: Results) -> Baseline:
    """Merge `results` into the baseline at `path`, under a lock against concurrent shards."""
    with atomic_write.translate_write_errors(path):
        os.makedirs(_get_directory(path), exist_ok=True)
        with system.lock_file(path):
            baseline = read_baseline(path, missing_ok=True)
            baseline.update(results)
            baseline.write(path)
    return baseline


def _parse_entry(entry: object, label: str, case: str) -> ExpectedFailure:
    try:
        return msgspec.convert(entry, ExpectedFailure)
    except msgspec.ValidationError as error:
        raise ValueError(f"{_quote_string(case)} under {_quote_string(label)}: {error}") from None
