"""Reads a Kafka log's settings from its URL, FABRICLOG_KAFKA_ variables and a properties file."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.registry import Registry
from fabriclog.schemas.text import NotText, open_text

EXPIRING_TOPICS = ("kv", "metrics")

_OPTIONS = (
    "config",
    "registry",
    "partitions",
    "replication",
    *(f"{topic}_retention" for topic in EXPIRING_TOPICS),
    "timeout",
)
_URL = re.compile(
    r"kafka://(?P<brokers>[^/?]*)(?:/(?P<prefix>[^?]*?)/?)?(?:\?(?P<query>.*))?", re.I
)
_BROKER = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?", re.ASCII)
_PREFIX = re.compile(r"[\w.-]{1,200}", re.ASCII)
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)")
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PROPERTY = re.compile(
    r"([a-z][a-z0-9_]*(?:\.[a-z0-9_]+)+|acks|debug|retries|partitioner|log_level)\s*=(.*)"
)
_SECRET_NAME = re.compile(
    r"pass|secret|key\.pem|jaas|oauthbearer\.config|user\.info|username|auth\.token"
)
_REGISTRY_PROPERTIES = ("schema.registry.", "basic.auth.", "bearer.auth.")


@dataclass(frozen=True)
class KafkaSettings:
    """Where a Kafka log is, how to connect to it, and how its new topics are made."""

    brokers: str
    prefix: str
    properties: dict[str, str] = field(repr=False)
    registry: Registry | None
    partitions: int
    replication: int | None
    retention_ms: dict[str, int]
    timeout_seconds: float

    @property
    def location(self) -> str:
        return f"kafka://{self.brokers}/{self.prefix}"

    def topic_name(self, topic: str) -> str:
        return f"{self.prefix}.{topic}"

    def redact(self, text: str) -> str:
        """Hide the secrets of the properties file in a text."""
        secrets = [value for name, value in self.properties.items() if _SECRET_NAME.search(name)]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return text


def parse_settings(url: str) -> KafkaSettings:
    """Read the settings. No error quotes the URL or the file, as either may hold a password."""
    if (parts := _URL.fullmatch(url.strip())) is None:
        raise InvalidInput("the log's URL must look like kafka://host:9092/prefix")
    if "@" in url.partition("?")[0]:
        raise InvalidInput(
            "a kafka:// URL takes no user or password: put them in a librdkafka properties file, "
            "and name it with ?config=PATH or FABRICLOG_KAFKA_CONFIG"
        )
    prefix = parts["prefix"] or "fabriclog"
    if not _PREFIX.fullmatch(prefix):
        raise InvalidInput(
            "the prefix in a kafka:// URL must be up to 200 letters, digits, '.', '_' or '-'"
        )
    options = _read_options(parts["query"] or "")
    properties = _read_properties(Path(options["config"])) if "config" in options else {}
    timeout_seconds = (_milliseconds(options, "timeout") or 5000) / 1000
    if not 0.1 <= timeout_seconds <= 600:
        raise InvalidInput("the Kafka option timeout must be from 100ms to 10m")
    return KafkaSettings(
        brokers=",".join(map(_with_port, parts["brokers"].split(","))),
        prefix=prefix,
        properties={
            name: value
            for name, value in properties.items()
            if not name.startswith(_REGISTRY_PROPERTIES)
        },
        registry=_registry(options, properties, timeout_seconds),
        partitions=_count(options, "partitions") or 3,
        replication=_count(options, "replication"),
        retention_ms={
            topic: retention
            for topic in EXPIRING_TOPICS
            if (retention := _milliseconds(options, f"{topic}_retention"))
        },
        timeout_seconds=timeout_seconds,
    )


def portable_url(url: str) -> str:
    """The URL with this process's variables written in, for a process that does not have them."""
    base, _, query = url.strip().partition("?")
    options = _read_options(query)
    if "config" in options:
        options["config"] = str(Path(options["config"]).expanduser().absolute())
    return f"{base}?{'&'.join(f'{name}={quote(value)}' for name, value in options.items())}"


def _with_port(broker: str) -> str:
    address = _BROKER.fullmatch(broker)
    if address is None or not 0 < int(address["port"] or 9092) < 65536:
        raise InvalidInput("a kafka:// URL must name its brokers as host:port, with commas between")
    return f"{address['host']}:{address['port'] or 9092}"


def _read_options(query: str) -> dict[str, str]:
    options = {name: os.environ.get(f"FABRICLOG_KAFKA_{name.upper()}", "") for name in _OPTIONS}
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        if name not in _OPTIONS or not has_value:
            shown = f" {name!r}" if has_value and re.fullmatch(r"[a-z_.-]{1,40}", name) else ""
            raise InvalidInput(
                f"the kafka:// URL has an unknown option{shown}: "
                f"it takes name=value for {', '.join(_OPTIONS)}"
            )
        options[name] = unquote(value)
    return {name: value for name, value in options.items() if value}


def _count(options: dict[str, str], name: str) -> int | None:
    if name not in options:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,3}", options[name]):
        raise InvalidInput(f"the Kafka option {name} must be a whole number from 1 to 9999")
    return int(options[name])


def _milliseconds(options: dict[str, str], name: str) -> int | None:
    if name not in options:
        return None
    duration = _DURATION.fullmatch(options[name])
    if not duration or (milliseconds := round(float(duration[1]) * _UNIT_MS[duration[2]])) < 1:
        raise InvalidInput(
            f"the Kafka option {name} must be a duration above zero, such as 30s, 15m, 12h or 7d"
        )
    return milliseconds


def _read_properties(path: Path) -> dict[str, str]:
    try:
        with open_text(path.expanduser().absolute()) as file:
            lines = list(file)
    except NotText:
        # Its own message quotes the line, which may hold a password.
        raise InvalidInput(f"the Kafka properties {path} are not UTF-8 text") from None
    except InvalidInput as error:
        raise InvalidInput(f"cannot read the Kafka properties: {error}") from None
    properties = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "!")):
            continue
        if (setting := _PROPERTY.fullmatch(line)) is None:
            raise InvalidInput(f"{path}, line {number}: expected a librdkafka property=value")
        properties[setting[1]] = setting[2].strip()
    return properties


def _registry(
    options: dict[str, str], properties: dict[str, str], timeout_seconds: float
) -> Registry | None:
    if not (url := options.get("registry") or properties.get("schema.registry.url")):
        return None

    def given(name: str) -> str | None:
        """Confluent's Java client takes the login's properties without the prefix."""
        is_bare = name.startswith(_REGISTRY_PROPERTIES)
        return properties.get(f"schema.registry.{name}") or (
            properties.get(name) if is_bare else None
        )

    source = (given("bearer.auth.credentials.source") or "STATIC_TOKEN").upper()
    if source != "STATIC_TOKEN":
        raise InvalidInput(
            "the registry can be given a token in bearer.auth.token, and cannot fetch one: "
            "leave out bearer.auth.credentials.source"
        )
    return Registry(
        url,
        credentials=given("basic.auth.user.info"),
        ca_file=given("ssl.ca.location"),
        timeout_seconds=timeout_seconds,
        token=given("bearer.auth.token"),
        certificate_file=given("ssl.certificate.location"),
        key_file=given("ssl.key.location"),
        key_password=given("ssl.key.password"),
    )
