"""Case selection by keyword, operator, type and id."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from onnx_cases.case import Case, LazyCase

FLAG_BY_FIELD = {
    "keywords": "-k", "operators": "--op", "types": "--type", "exclude": "--exclude",
    "cases": "--case",
}  # fmt: skip


@dataclass(frozen=True)
class CaseFilter:
    """A filter: a case must match one value of each non-empty field, and none of `exclude`."""

    keywords: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        return " ".join(f"{FLAG_BY_FIELD[k]} {v!r}" for k, values in vars(self).items() for v in values)

    @property
    def needs_conversion(self) -> bool:
        """Whether the filter uses operators or types, which usually require conversion."""
        return bool(self.operators or self.types)

    @property
    def _ids(self) -> tuple[str, ...]:
        """`cases` and their percent-decoded forms, for characters that are hard to quote."""
        return self.cases + tuple(unquote(case) for case in self.cases if "%" in case)

    def may_match(self, entry: LazyCase) -> bool:
        """Return whether `entry` passes the criteria that can be checked without conversion."""

        def contains_text(text: str) -> bool:
            return text in entry.id or text in entry.name

        return (
            (not self.keywords or any(map(contains_text, self.keywords)))
            and not any(map(contains_text, self.exclude))
            and (not self.cases or any(_matches_id(entry, case_id) for case_id in self._ids))
            and (not entry.operator or _matches_any(self.operators, [entry.operator]))
            and (not entry.dtype or _matches_any(self.types, [entry.dtype]))
        )

    def matches_case(self, case: Case) -> bool:
        """Return whether `case` matches `operators` and `types`.

        An unreadable case whose operators or type are unknown matches, so that it is reported.
        """
        if not self.needs_conversion:
            return True
        is_unreadable = bool(case.ruling and case.ruling.verdict in ("invalid", "unconvertible"))
        return (_matches_any(self.operators, case.operators) or (is_unreadable and not case.operators)) and (
            _matches_any(self.types, [case.dtype]) or (is_unreadable and not case.dtype)
        )

    def convert_matching(self, entries: Iterable[LazyCase]) -> Iterator[Case]:
        """Convert `entries` and yield the cases that match."""
        return filter(self.matches_case, (entry.convert() for entry in entries if self.may_match(entry)))

    def filter_entries(self, entries: Iterable[LazyCase]) -> Iterator[LazyCase]:
        """Yield the `entries` that match, converting only those that require it."""
        for entry in filter(self.may_match, entries):
            if not self.needs_conversion or entry.dtype or self.matches_case(entry.convert()):
                yield entry


def _matches_any(filter_values: tuple[str, ...], names: Iterable[str]) -> bool:
    return not filter_values or not {*map(str.lower, filter_values)}.isdisjoint(map(str.lower, names))


def _matches_id(entry: LazyCase, case_id: str) -> bool:
    """Match `case_id`, which may start with directories that disambiguate same-named sources."""
    if not case_id.endswith(f"/{entry.id}"):
        return case_id == entry.id
    prefix = case_id.removesuffix(entry.id)
    return f"/{prefix.lstrip('/')}" in f"{os.path.abspath(entry.source)}/".replace(os.sep, "/")
