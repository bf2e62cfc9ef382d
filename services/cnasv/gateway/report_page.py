"""Renders `report.html`: the dashboard's modules and styles, and a job's data, in one file."""

import hashlib
import json
import posixpath
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache

from cnasv.gateway.pages import STATIC_DIRECTORY

ENTRY_MODULE = "report.js"
_RELATIVE_IMPORT = re.compile(r'\b(from|import) ?"(\.\.?/[\w./-]+\.m?js)"')
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; \
form-action 'none'; img-src data:; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>CNASV report</title>
<link rel="icon" href="{icon}">
<style nonce="{nonce}">{styles}</style>
<script type="application/json" id="report-data">{report_data}</script>
<script type="importmap" nonce="{nonce}">{modules}</script>
<script type="module" nonce="{nonce}">import "{entry}";</script>
<noscript>This report needs JavaScript. Its figures are in report.json too.</noscript>
</html>
"""


def render_report(report_data: Mapping[str, object]) -> bytes:
    """Return the page, with `report_data` embedded as JSON."""
    # With "<" escaped, no name can close the script element.
    text = json.dumps(report_data, separators=(",", ":")).replace("<", r"\u003c")
    # The data cannot contain its own hash, and every gateway renders the same bytes.
    nonce = hashlib.sha256(text.encode()).hexdigest()
    return _PAGE_TEMPLATE.format(
        report_data=text, nonce=nonce, entry=ENTRY_MODULE, **_load_assets()
    ).encode()


@cache
def _load_assets() -> dict[str, str]:
    modules: dict[str, str] = {}
    _add_module(ENTRY_MODULE, modules)
    return {
        "modules": json.dumps({"imports": modules}),
        "styles": "".join(
            path.read_text("utf-8") for path in sorted(STATIC_DIRECTORY.glob("styles/*.css"))
        ),
        "icon": _make_data_url("image/svg+xml", (STATIC_DIRECTORY / "icon.svg").read_text("utf-8")),
    }


def _add_module(name: str, modules: dict[str, str]) -> None:
    """Add a module and its imports to the import map `modules`, as `data:` URLs.

    Such a URL has no base path, so relative imports are rewritten to names in the map.
    """

    def rewrite_import(match: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), match[2]))
        _add_module(imported, modules)
        return f'{match[1]} "{imported}"'

    if name not in modules:
        modules[name] = ""  # A placeholder that stops the recursion on an import cycle.
        source = _RELATIVE_IMPORT.sub(rewrite_import, (STATIC_DIRECTORY / name).read_text("utf-8"))
        modules[name] = _make_data_url("text/javascript", source)


def _make_data_url(media_type: str, text: str) -> str:
    return f"data:{media_type};base64,{b64encode(text.encode()).decode()}"
