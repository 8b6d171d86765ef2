"""Joins the markup, styles, script and data into one file that needs nothing else."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from fabriclog.replay.exports.page.packing import Json

# They share one scope, and each may use those before it.
_SCRIPTS = (
    "dom.js",
    "model.js",
    "map.js",
    "panels.js",
    "lanes.js",
    "charts.js",
    "story.js",
    "main.js",
)


def render(data: Json) -> bytes:
    style = _asset("page.css")
    script = "\n".join(['(() => {\n"use strict";', *map(_asset, _SCRIPTS), "})();"])
    # Only these two may run, nothing may be fetched, and no string may become markup.
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}';"
        " img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no `<` in it, no name can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_asset("page.html"))
    return page.substitute(policy=policy, style=style, script=script, data=text).encode()


def _asset(name: str) -> str:
    return (files("fabriclog.replay.exports.page") / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
