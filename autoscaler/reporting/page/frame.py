"""Puts data, style and scripts into one file that loads nothing else.

Cluster text travels as JSON, and the scripts put it into the page only as text. The content security policy allows
no script or style but our own, in case that ever slips.
"""

import base64
import hashlib
from importlib.resources import files

import msgspec

_FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>shadowscale report</title>
<style>{style}</style>
<main><noscript>This report needs JavaScript. The same figures are available as JSON.</noscript></main>
<script type="application/json" id="report">{data}</script>
<script>{script}</script>
</html>"""


def framed(data: object, *scripts: str, is_live: bool = False) -> bytes:
    """A live page may ask its own server for newer data."""
    style = _read("page.css")
    script = "\n".join(['"use strict";', *map(_read, ("elements.js", "chart.js", *scripts))])
    policy = f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    if is_live:
        policy += "; connect-src 'self'"
    text = msgspec.json.encode(data).replace(b"<", rb"\u003c").decode()
    return _FRAME.format(policy=policy, style=style, data=text, script=script).encode()


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
