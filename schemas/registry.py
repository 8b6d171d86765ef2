"""The few calls that fabriclog makes to a schema registry with Confluent's REST API."""

import base64
import http.client
import json
import re
import ssl
import urllib.error
import urllib.request
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit

from fabriclog.schemas.errors import InvalidInput, LogUnavailable

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NO_SUBJECT = 40401
_NO_SCHEMA = 40403

_Value = TypeVar("_Value")


class _Server(NamedTuple):
    """One of the addresses of a registry. `login` is `user:password`, if the URL has one."""

    location: str
    login: str


class Registry:
    """A client of a schema registry, whose servers `url` lists with commas between them.

    `credentials` are `user:password`, or else in the URL. `token` is a bearer token in their place.
    """

    def __init__(
        self,
        url: str,
        *,
        credentials: str | None = None,
        ca_file: str | None = None,
        timeout_seconds: float = 5,
        token: str | None = None,
        certificate_file: str | None = None,
        key_file: str | None = None,
        key_password: str | None = None,
    ) -> None:
        self._servers = [_server(one) for one in re.split(r",\s*(?=https?://)", url)]
        self.location = ",".join(server.location for server in self._servers)
        self._credentials, self._token = credentials, token
        self._timeout_seconds = timeout_seconds
        try:
            self._tls = (
                ssl.create_default_context(cafile=ca_file) if ca_file or certificate_file else None
            )
        except OSError as error:
            raise InvalidInput(f"cannot read the registry's CA file {ca_file}: {error}") from None
        try:
            if self._tls and certificate_file:
                # With no password at all, OpenSSL would ask for one at the terminal.
                self._tls.load_cert_chain(certificate_file, key_file, key_password or "")
        except OSError as error:
            raise InvalidInput(
                f"cannot use {certificate_file} as the certificate for the registry: {error}"
            ) from None

    def schema(self, schema_id: int) -> str | None:
        """The schema with this id, or None if the registry says that it has none."""
        answer = self._call("GET", f"/schemas/ids/{schema_id}", allowed=(_NO_SCHEMA,))
        return None if "error_code" in answer else self._field(answer, "schema", str)

    def register(self, subject: str, schema: str) -> int:
        """The schema's id. Looking it up first lets a writer work with read-only rights."""
        subject, body = quote(subject, safe=""), {"schema": schema}
        found = self._call("POST", f"/subjects/{subject}", body, allowed=(_NO_SUBJECT, _NO_SCHEMA))
        if "error_code" not in found:
            return self._field(found, "id", int)
        registered = self._call("POST", f"/subjects/{subject}/versions", body)
        if found["error_code"] == _NO_SUBJECT:
            # Replay reads every version, and the default mode compares with the latest alone.
            mode = {"compatibility": "FULL_TRANSITIVE"}
            self._call("PUT", f"/config/{subject}", mode, allowed=(403, 40301))
        return self._field(registered, "id", int)

    def _call(
        self, method: str, path: str, body: object = None, *, allowed: tuple[int, ...] = ()
    ) -> dict[str, Any]:
        servers = self._servers
        for turn, server in enumerate(servers):
            try:
                status, answer = self._send(server, method, path, body)
            except (OSError, http.client.HTTPException) as error:
                if server is not servers[-1]:
                    continue
                raise self._unavailable(
                    f"is out of reach: {getattr(error, 'reason', error)}"
                ) from None
            # The one that answers is asked first from now on.
            self._servers = servers[turn:] + servers[:turn]
            break
        if status >= 300 and answer.get("error_code") not in allowed:
            # What a server says about a failed login may repeat the credentials.
            detail = "check the credentials" if status in (401, 403) else answer.get("message", "")
            raise self._unavailable(f"answered {method} {path} with status {status}: {detail}")
        return answer

    def _send(
        self, server: _Server, method: str, path: str, body: object
    ) -> tuple[int, dict[str, Any]]:
        request = urllib.request.Request(
            server.location + path,
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": _MEDIA_TYPE, "Accept": _MEDIA_TYPE},
            method=method,
        )
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        elif login := server.login or self._credentials:
            encoded = base64.b64encode(login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {encoded}")
        try:
            response = urllib.request.urlopen(
                request, timeout=self._timeout_seconds, context=self._tls
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, _json_object(response.read())

    def _field(self, answer: dict[str, Any], name: str, kind: type[_Value]) -> _Value:
        if not isinstance(value := answer.get(name), kind):
            raise self._unavailable(f"gave an answer without {name!r}: is that the right URL?")
        return value

    def _unavailable(self, what: str) -> LogUnavailable:
        return LogUnavailable(f"the schema registry {self.location} {what}")


def _server(url: str) -> _Server:
    try:
        parts = urlsplit(url)
        # A password with a bare slash would turn up as a port or a path, and then in messages.
        is_valid = parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        is_valid = is_valid and parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        is_valid = False
    if not is_valid or "," in (parts.hostname or ""):
        raise InvalidInput(
            "the schema registry's URL must look like http://host:8081, "
            "with any special character of a password percent-encoded"
        )
    user_info, _, host = parts.netloc.rpartition("@")
    return _Server(f"{parts.scheme}://{host}{parts.path.rstrip('/')}", unquote(user_info))


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(text)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
