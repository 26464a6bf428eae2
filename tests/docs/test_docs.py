"""The manual covers every method and input option, and its links resolve."""

import re

from consensio.core.kinds import format_kinds
from consensio.core.options import OPTION_SPECS
from consensio.methods import REGISTRY
from tests.factories import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_methods_page_lists_every_method():
    page = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    rows = [
        f"| `{m.name}` | {format_kinds(m.supported_kinds)} | {m.get_summary()} |"
        for m in REGISTRY.values()
    ]
    assert "\n".join(rows) in page, "The table should read:\n" + "\n".join(rows)


def test_every_input_option_is_documented():
    text = "".join((ROOT / "docs" / p).read_text("utf-8") for p in ("input.md", "sources.md"))
    names = [name.replace("_", "-") for name in OPTION_SPECS]
    assert not [name for name in names if f"--{name}" not in text]


def test_relative_links_resolve():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert not [link for link in links if not link.exists()]
