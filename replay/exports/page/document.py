"""Joins the markup, styles, script and data into one file that needs nothing else."""

import base64
import hashlib
import json
import zlib
from importlib.resources import files
from string import Template

from fabriclog.replay.exports.page.packing import Json

# They share one scope. While it loads, each may use only those before it.
_SCRIPTS = (
    *("dom.js", "words.js", "data.js", "lookups.js", "positions.js", "view.js", "address.js"),
    *("lists.js", "links.js", "badges.js", "map.js", "shelves.js", "panels.js", "history.js"),
    *("details.js", "search.js", "lanes.js", "charts.js", "story.js", "transport.js", "main.js"),
)
# However well it compresses, a browser still has to hold it all.
_INFLATION_MAX = 5


def render(data: Json, bytes_max: int) -> bytes | None:
    """The page, with its data compressed if it must be. None if it is too large even so."""
    # With no `<` in it, no name can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    if len(text) > _INFLATION_MAX * bytes_max:
        return None
    page = _document(text, "application/json")
    if len(page) > bytes_max:
        page = _document(
            base64.b64encode(zlib.compress(text.encode())).decode(), "application/zlib"
        )
    return page if len(page) <= bytes_max else None


def _document(data: str, data_type: str) -> bytes:
    style = _asset("page.css") + _asset("map.css")
    script = "\n".join(['(async () => {\n"use strict";', *map(_asset, _SCRIPTS), "})();"])
    # Only these two may run, nothing may be fetched, and no string may become markup.
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}';"
        " img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    parts = {"policy": policy, "style": style, "script": script}
    return Template(_asset("page.html")).substitute(parts, data=data, data_type=data_type).encode()


def _asset(name: str) -> str:
    return (files("fabriclog.replay.exports.page") / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
