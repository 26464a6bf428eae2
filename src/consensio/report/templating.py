"""The autoescaping Jinja environment, and list rendering within a byte limit."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from consensio.core.formatting import format_count
from consensio.io.writers.files import Destination, open_atomic, wrap_write_errors
from consensio.report import filters


class RenderedList(NamedTuple):
    html: Markup
    rendered_count: int
    total_count: int


@cache
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": format_count,
        "format_integer": "{:,}".format,
        "format_number": filters.format_number,
        "format_percent": filters.format_percent,
        "format_score": filters.format_score,
        "to_percentage": filters.to_percentage,
        "truncate_text": filters.truncate_text,
    }
    return environment


def render_template(name: str, **context: object) -> str:
    return get_environment().get_template(name).render(context)


def render_list(
    macro_name: str, rows: Iterable[object], total_count: int, max_bytes: int
) -> RenderedList:
    """Render `rows` with a macro until `max_bytes`, which bounds the page size for any input."""
    render_row = getattr(get_environment().get_template("macros.html").module, macro_name)
    fragments, byte_count = [], 0
    for html in map(render_row, rows):
        byte_count += len(html.encode())
        if byte_count > max_bytes:
            break
        fragments.append(html)
    return RenderedList(Markup().join(fragments), len(fragments), total_count)


class InlineAsset(NamedTuple):
    code: Markup
    digest: str  # The content security policy allows only the code with this SHA-256.


def render_asset(*template_names: str) -> InlineAsset:
    code = "\n".join(map(render_template, template_names))
    return InlineAsset(Markup(code), b64encode(sha256(code.encode()).digest()).decode())


def write_page(page: str, path: Destination) -> None:
    """Write `page` to `path` atomically, as UTF-8."""
    destination = Path(path).expanduser()
    with wrap_write_errors(destination), open_atomic(destination) as stream:
        stream.write(page.encode())
