"""Write reports/findings/ and the counts in reports/findings.md, from reports/reproducers/."""

import re
from collections import Counter

import reproducers

INDEX_PATH = reproducers.REPORTS / "findings.md"
KINDS = {
    "stated": ("Against ONNX's text", "The specification states the rule."),
    "inferred": ("Against a rule that we infer", "The specification does not spell the rule out."),
    "body": (
        "Through ONNX's function body",
        "The runtime runs the body that ONNX ships for the operator, which differs from its text.",
    ),
    "design": ("By design", "The result is not the one that ONNX defines, but the behaviour looks deliberate."),
    "open": ("Unspecified by ONNX", "These break no rule, and are not counted as bugs."),
}
_VERDICT_LABELS = {"crash": "Crashes", "timeout": "Hangs", "error": "Raises"}


def describe_symptom(reproducer):
    """Describe the failure of `reproducer`, quoting the detail text that confirms it."""
    if reproducer.verdict != "mismatch":
        has_detail = reproducer.says and reproducer.says != "killed by SIG"
        return _VERDICT_LABELS[reproducer.verdict] + (f" (`{reproducer.says}`)" if has_detail else "")
    if reproducer.says.startswith("actual ") and reproducer.says.endswith("]"):
        return f"Returns `{reproducer.says.removeprefix('actual ')}`"
    if match := re.fullmatch(r"actual (.+), expected (.+)", reproducer.says):
        return f"Actual `{match[1]}`, expected `{match[2]}`"
    return "Returns an incorrect value"


def format_row(reproducer, page):
    names = [f"`{other.name}`" for other in page.reproducers if reproducer.name in (other.name, other.cause)]
    report = f" ([upstream]({reproducer.upstream}))" if reproducer.upstream else ""
    cells = (reproducer.title + report, describe_symptom(reproducer), reproducer.rule, ", ".join(names))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def list_distinct_causes(page):
    return [reproducer for reproducer in page.reproducers if not reproducer.cause]


def render_page(page):
    """Render the Markdown of `page`."""
    lines = [
        f"# {page.title}",
        "",
        page.about,
        "",
        f"The reproducers are in [{page.name}.toml](../reproducers/{page.name}.toml).",
        "[The index](../findings.md) gives the method. The classification is model-labelled.",
    ]
    for kind, (heading, description) in KINDS.items():
        if rows := [
            format_row(reproducer, page) for reproducer in list_distinct_causes(page) if reproducer.kind == kind
        ]:
            lines += ["", f"## {heading}", "", description, ""]
            lines += ["| Cause | Its reproducer | Rule | Name |", "| --- | --- | --- | --- |", *rows]
    return "\n".join(lines) + "\n"


def render_counts(pages):
    lines = [
        "| Runtime | Bugs | Stated | Inferred | Function body | By design | Unspecified |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for page in sorted(pages, key=lambda page: -len(list_distinct_causes(page))):
        kinds = Counter(reproducer.kind for reproducer in list_distinct_causes(page))
        cells = [kinds.total() - kinds["open"], *(kinds[kind] for kind in KINDS)]
        link = f"[{page.title}](findings/{page.name}.md)"
        lines.append(f"| {link} | {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def render_files():
    """Return the expected text of each generated file, by path."""
    pages = reproducers.read_pages()
    index = INDEX_PATH.read_text(encoding="utf-8")
    return {
        INDEX_PATH: re.sub(r"\| Runtime \| Bugs \|.*\n(\|.*\n)*", render_counts(pages), index),
        **{reproducers.REPORTS / "findings" / f"{page.name}.md": render_page(page) for page in pages},
    }


def main():
    for path, content in render_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main()
