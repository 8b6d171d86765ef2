"""Chooses the log that a home and an optional URL stand for."""

from pathlib import Path

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.log.protocol import Log


def open_log(home: Path, url: str | None = None, *, create: bool = False) -> Log:
    """The home's embedded log, or the Kafka log at `url`. Only a writer should pass `create`."""
    if url is None:
        return EmbeddedLog(home, create=create)
    from fabriclog.log.kafka.log import KafkaLog
    from fabriclog.log.kafka.settings import parse_settings

    return KafkaLog(parse_settings(url), create=create)
