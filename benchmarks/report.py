"""Format measurements as the Markdown tables of the docs."""

from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


def format_markdown(rows):
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[_format_cell(row.get(name)) for name in columns] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def print_markdown(rows):
    if rows:
        print(format_markdown(rows), end="\n\n", flush=True)


def _format_cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")
    return "" if value is None else str(value)


def update_page(page, tables):
    """Replace the text between <!-- NAME --> and <!-- end --> with the table of that name."""
    text = page.read_text(encoding="utf-8")
    for name, rows in tables.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        if not start:
            raise LookupError(f"{page} has no marker <!-- {name} -->")
        text = f"{before}{start}{format_markdown(rows)}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, encoding="utf-8")
