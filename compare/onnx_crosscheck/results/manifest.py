"""The list of tests that a baseline covers, for detecting missing tests."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from onnx_cases.sources import suite_registry
from onnx_crosscheck.results.rows import UNCHECKED_VERDICTS, Results, Row


@dataclass
class CaseManifest:
    """The cases that were verified when the baseline was last updated."""

    sources: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By canonical source path and then by id, whether the case has expected outputs."""

    def find_missing_cases(self, results: Results) -> dict[str, list[str]]:
        """Return, by source, the listed cases under the run's paths that `results` lacks."""
        if not results.header.complete:
            return {}
        discovered = _get_discovered_cases(results)
        ids = {case_id for _, case_id in discovered}
        # The ids of a named suite never change, so there only the same id is the same test.
        names = {(s, _strip_prefix(case_id)) for s, case_id in discovered if not suite_registry.is_suite(s)}
        missing_cases = {}
        for old_path, new_path in self._find_sources_in_scope(results.header.whole, discovered).items():
            missing_ids = [
                case_id
                for case_id in self.sources[old_path]
                if case_id not in ids and (new_path, _strip_prefix(case_id)) not in names
            ]
            if missing_ids:
                missing_cases[old_path] = missing_ids
        return missing_cases

    def find_newly_undocumented(self, rows: list[Row]) -> list[str]:
        """Return the ids of the cases in `rows` that no longer have expected outputs."""
        if not (undocumented_ids := {row.case for row in rows if row.undocumented}):
            return []
        matches = (undocumented_ids & {c for c in cases if cases[c]} for cases in self.sources.values())
        return sorted(set().union(*matches))

    def is_disjoint_from(self, results: Results) -> bool:
        """Return whether `results` is a complete, unfiltered run with none of the listed cases."""
        if not (self.sources and results.header.whole and results.header.complete):
            return False
        if all(map(suite_registry.is_generated, results.header.whole)):
            return False
        discovered = {_strip_prefix(case_id) for _, case_id in _get_discovered_cases(results)}
        return not any(_strip_prefix(c) in discovered for cases in self.sources.values() for c in cases)

    def update(self, results: Results) -> None:
        """Add the cases of `results`, and remove the missing ones."""
        for source, missing_ids in self.find_missing_cases(results).items():
            for case_id in missing_ids:
                del self.sources[source][case_id]
        ids = {row.case for row in results.rows}
        for source in self._find_sources_in_scope(results.header.whole, _get_discovered_cases(results)):
            self.sources[source] = {c: d for c, d in self.sources[source].items() if c not in ids}
        # Generated cases do not depend on file discovery, and are too many to list.
        for row in (row for row in results.rows if not suite_registry.is_generated(row.source)):
            cases = self.sources.setdefault(suite_registry.get_baseline_key(row.source), {})
            if row.runtime is None and row.verdict in UNCHECKED_VERDICTS:
                cases.pop(row.case, None)
            else:
                cases[row.case] = not row.undocumented
        self.sources = {source: cases for source, cases in self.sources.items() if cases}

    def _find_sources_in_scope(self, paths: list[str], discovered: set[tuple[str, str]]) -> dict[str, str]:
        """Map each listed source under `paths` to its current path."""
        roots = set(map(suite_registry.get_baseline_key, paths))
        scope = {source: source for source in self.sources if _find_root(source, roots)}
        unlisted_roots = roots - {_find_root(source, roots) for source in scope}
        moves = self._detect_moves({root for root in unlisted_roots if not suite_registry.is_suite(root)}, discovered)
        for source in self.sources:
            if old_path := _find_root(source, moves.keys()):
                scope.setdefault(source, moves[old_path] + source.removeprefix(old_path))
        return scope | self._find_missing_siblings(roots)

    def _detect_moves(self, roots: set[str], discovered: set[tuple[str, str]]) -> dict[str, str]:
        """Map the former path of each of `roots` to its current one, by matching case ids."""
        sources_by_case = defaultdict(list)
        for source, cases in self.sources.items() if roots else ():
            for case_id in cases:
                sources_by_case[_strip_prefix(case_id)].append(source)
        moves = {}
        for source, case_id in discovered if sources_by_case else ():
            if new_path := _find_root(source, roots):
                suffix = source.removeprefix(new_path)
                for old_source in sources_by_case[_strip_prefix(case_id)]:
                    if old_source.endswith(suffix):
                        moves[old_source.removesuffix(suffix)] = new_path
        return moves

    def _find_missing_siblings(self, roots: set[str]) -> dict[str, str]:
        """Return the deleted siblings of `roots`, which a shell glob would silently omit."""
        parents = Counter(os.path.dirname(root) for root in roots if os.path.lexists(root))
        glob_parents = {parent for parent, count in parents.items() if count > 1}
        return {
            source: source
            for source in self.sources
            if (parent := _find_root(os.path.dirname(source), glob_parents))
            and not os.path.lexists(os.path.join(parent, os.path.relpath(source, parent).split(os.sep)[0]))
        }


def _get_discovered_cases(results: Results) -> set[tuple[str, str]]:
    pairs = {(row.source, row.case) for row in results.rows}.union(results.other_shard_cases)
    paths = {source: suite_registry.get_baseline_key(source) for source in {source for source, _ in pairs}}
    return {(paths[source], case_id) for source, case_id in pairs}


def _find_root(path: str, roots: Collection[str]) -> str | None:
    while roots and path not in roots:
        if path == (path := os.path.dirname(path)):
            return None
    return path if roots else None


def _strip_prefix(case_id: str) -> str:
    """Return `case_id` without its disambiguating directory prefix, which depends on the run."""
    key, separator, name = case_id.partition("::")
    return key.rpartition("/")[2] + separator + name
