"""The `suites` command: the named suites, and their cache."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.filesize import decimal
from tabulate import tabulate

from onnx_cases import cache
from onnx_cases.sources.suite_registry import PREFIX, SUITES
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters


def list_suites() -> str:
    """Format a table of the named suites, and the size of each in the cache."""
    sizes: Counter[str] = Counter()
    releases = defaultdict(set)
    for name, entry in cache.list_entries():
        sizes[name] += cache.measure_size(entry)
        if record := cache.load_entry(entry):
            releases[name].add(escape_control_characters(record.release))
    table = [(PREFIX + name, ", ".join(suite.options), suite.description) for name, suite in SUITES.items()]
    lines = [tabulate(table, ["suite", "options", "description"]), ""]
    lines.append(f"The cache is {cache.get_root()}, and holds {decimal(sizes.total())}.")
    for name, size in sorted(sizes.items()):
        lines.append(", ".join([f"  {PREFIX}{name}: {decimal(size)}", *sorted(releases[name])]))
    if sizes:
        lines.append("`onnx-crosscheck suites --clear [NAME]...` removes them.")
    return "\n".join(lines)


def clear_cache(suite_names: Sequence[str]) -> str:
    """Remove the suites in `suite_names` from the cache, or all suites if it is empty."""
    names = {name.removeprefix(PREFIX) for name in suite_names}
    if unknown := names - SUITES.keys():
        raise CannotRun(escape_control_characters(f"there is no suite {min(unknown)!r}; there are {', '.join(SUITES)}"))
    freed_bytes = 0
    for name, entry in cache.list_entries():
        if name in names or not names:
            freed_bytes += cache.measure_size(entry)
            cache.remove_entry(entry)
    return f"Removed {decimal(freed_bytes)} from {cache.get_root()}"
