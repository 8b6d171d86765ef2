"""Seeded harm to bytes, of the kinds that trip parsers."""

import re

_ODD_VALUES = [
    *(b"", b"-1", b"0", b"1e999", b"NaN", b"9" * 25, b"9" * 5000, b"0.5", b"253402300800", b"null"),
    *(b"[]", b"{}", b"true", b'""', b"[[1]]", b'{"a": []}', b'"\\ud800"', b"x" * 1100, b"n[1-3]"),
    *("\u0663\u00b2".encode(), b"0000-00-00T00:00:00", b"9999-12-31T23:59:59-23:00"),
]
_ODD_BYTES = b"\0\n\r\t ,;|:=/#-\"'\\[]{}\x7f\x80\xff"
_VALUE = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[0-9]+|[A-Za-z][\w.]*')
_WORD = re.compile(rb"[0-9]+|[A-Za-z]+")


def mutate(rng, content):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        content = _mutate_once(rng, content)
    return content


def _mutate_once(rng, content):
    start = rng.randrange(len(content) + 1)
    end, lines = start + rng.choice([1, 1, 5, 50]), content.splitlines(keepends=True) or [b""]
    match rng.randrange(10):
        case 0:
            return content[:start]
        case 1:
            return content[:start] + content[end:]
        case 2:
            return content[:start] + bytes([rng.choice(_ODD_BYTES)]) + content[start:]
        case 3:
            return content[:start] + rng.randbytes(1) + content[start + 1 :]
        case 4:
            lines.insert(rng.randrange(len(lines) + 1), rng.choice(lines))
            return b"".join(lines)
        case 5:
            del lines[rng.randrange(len(lines))]
            return b"".join(lines)
    if found := rng.choice([_VALUE, _WORD]).search(content, start):
        return content[: found.start()] + rng.choice(_ODD_VALUES) + content[found.end() :]
    return content
