"""Words a failure for the log, which many can read and from which nothing can be deleted."""

import hashlib
import re
from urllib.parse import urlsplit

_REASON_CHARACTERS_MAX = 300
_HIDDEN = "[hidden]"
_LABELLED = re.compile(
    r"((?:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|authorization|cookie|jwt)"
    r"""['"]? ?[=:] ?(?:bearer |basic )?|--(?:password|token) |\bbearer )"""
    r"""(?:'[^']*'|"[^"]*"|[^\s&]+)""",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"""(?<=\S)\?(?!\[)[^\s'"]*[^\s'":,;.)]""")
# Keys and tokens with no label are long runs of letters and digits.
_OPAQUE = re.compile(r"(?<![\w+=])(?=[A-Za-z_+=]*[0-9])[\w+=]{24,}")
# A program may print anything, such as a credential plugin's output, so only these are quoted.
_KNOWN_CAUSES = re.compile(
    r"connection (?:to the server \S+ was )?(?:refused|reset|timed out)|no route to host"
    r"|network is unreachable|no such host|name or service not known|timed out|timeout"
    r"|deadline exceeded|unauthorized|forbidden|permission denied|access denied"
    r"|insufficient permissions|authentication (?:error|failed|failure)|invalid credential"
    r"|(?:certificate|token|credential) has expired|unknown authority|service ?unavailable"
    r"|too many requests|no such file or directory|no space left on device|out of memory"
    r"|accounting storage is disabled|problem talking to the database|slurmdbd|munge",
    re.IGNORECASE,
)


def without_secrets(text: str) -> str:
    """One short line, less URLs' users and queries, labelled secrets and what looks like a key."""
    line = " ".join(text[: 20 * _REASON_CHARACTERS_MAX].split())
    line = _OPAQUE.sub(_HIDDEN, _without_credentials(_URL_QUERY.sub(f"?{_HIDDEN}", line)))
    return line[:_REASON_CHARACTERS_MAX].encode(errors="replace").decode()


def known_causes(error_output: str) -> str:
    """The well-known phrases in a program's error output, and nothing else of it."""
    found = (
        re.sub(r"to the server \S+ was ", "", phrase.lower())
        for phrase in _KNOWN_CAUSES.findall(error_output)
    )
    return ", ".join(dict.fromkeys(found))


def public_url(url: str) -> str:
    """The URL with a short hash in place of its query, which may hold a token."""
    parts = urlsplit(url)
    return parts._replace(query=parts.query and tag_of(parts.query), fragment="").geturl()


def tag_of(settings: str) -> str:
    """A short hash that tells settings apart. It neither reveals a password nor changes with it."""
    text = _without_credentials(settings).encode(errors="replace")
    return f"[{hashlib.sha256(text).hexdigest()[:8]}]"


def _without_credentials(text: str) -> str:
    return _LABELLED.sub(rf"\1{_HIDDEN}", _URL_USER.sub(f"{_HIDDEN}@", text))
