"""Escaping, truncation and formatting of text from tests and runtimes."""

import html
import re
from collections.abc import Collection

# Control characters, line and paragraph separators, bidirectional and invisible characters, and
# characters that XML forbids. The HTML page uses this pattern, so it must be valid JavaScript too.
UNSAFE_PATTERN = (
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ud800-\udfff\ufeff\ufff9-\ufffb\ufffe\uffff]"
)
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with each unsafe character as an escape such as `\\x1b`."""
    return text if text.isprintable() else re.sub(UNSAFE_PATTERN, lambda m: ascii(m[0])[1:-1], text)


def join_escaped_lines(texts: list[str]) -> str:
    """Escape `texts` and join them with newlines. One scan of all is faster than one for each."""
    lines = "\n".join(texts)
    unprintable = lines.encode(errors="surrogatepass").translate(None, _PRINTABLE_ASCII)
    return lines if len(unprintable) < len(texts) else "\n".join(map(escape_control_characters, texts))


def truncate_middle(text: str, width: int) -> str:
    """Shorten `text` to `width` in the middle, since long names tend to differ at their ends."""
    if len(text) <= width:
        return text
    tail_length = (width - 3) // 2
    return f"{text[: width - 3 - tail_length]}...{text[len(text) - tail_length :]}"


def format_count(count: int, noun: str) -> str:
    """Format `count` and `noun`, with a final "s" unless `count` is 1."""
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def join_truncated(items: Collection[str], max_count: int, separator: str = ", ") -> str:
    """Join the first `max_count` of `items` with `separator`, and count the others."""
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return separator.join(list(items)[:max_count]) + suffix


def format_error_value(number: float | None, unit: str = "") -> str:
    """Format an error or a bound with its `unit`. A `number` of None means infinity."""
    return f"{'inf' if number is None else format(number, 'g')} {unit}".rstrip()


def escape_html(text: str) -> str:
    """Escape `text` for use as the content of an HTML element."""
    return html.escape(escape_control_characters(text), quote=False)
