"""Writer schemas, kept in a topic of the log under their header, and perhaps in a registry."""

from collections.abc import Collection, Iterator

from fabriclog.log.kafka.cluster import KafkaCluster
from fabriclog.log.kafka.reader import RangeReader
from fabriclog.log.kafka.topics import SCHEMAS
from fabriclog.log.kafka.writer import Outgoing, RecordWriter
from fabriclog.schemas.errors import LogDamaged
from fabriclog.schemas.header import (
    confluent_header,
    fingerprint_header,
    has_fingerprint,
    registry_id,
)

_PARTITION = (SCHEMAS, 0)


class SchemaStore:
    """Stores and looks up writer schemas by the header that their records begin with."""

    def __init__(self, cluster: KafkaCluster, reader: RangeReader, writer: RecordWriter) -> None:
        self._cluster = cluster
        self._registry = cluster.settings.registry
        self._reader = reader
        self._writer = writer
        self._headers: dict[tuple[str, str], bytes] = {}
        self._kept: dict[bytes, str] = {}

    def find(self, headers: Collection[bytes]) -> dict[bytes, str]:
        kept, found = self._load(), {}
        for header in headers:
            schema, schema_id = kept.get(header), registry_id(header)
            if schema is None and self._registry and schema_id is not None and schema_id > 0:
                schema = self._registry.schema(schema_id)
            if schema is not None:
                found[header] = schema
        return found

    def variants(self, header: bytes) -> list[str]:
        """All that were stored under a header. They can differ in what a fingerprint leaves out."""
        return [schema for key, schema in self._stored() if key == header]

    def keep(self, topic: str, schema: str) -> bytes:
        """Store a schema so that any reader can look it up, and return its records' header."""
        if (header := self._headers.get((topic, schema))) is not None:
            return header
        if self._registry is None:
            header = fingerprint_header(schema)
        else:
            subject = f"{self._cluster.settings.topic_name(topic)}-value"
            header = confluent_header(self._registry.register(subject, schema))
        if (kept := self._kept.get(header) or self._load().get(header)) is None:
            self._writer.send([Outgoing(SCHEMAS, [(header, schema.encode())], _PARTITION[1])])
        elif self._registry and not has_fingerprint(kept, fingerprint_header(schema)):
            raise LogDamaged(
                f"the log {self._cluster.settings.location} knows schema id {registry_id(header)} "
                f"as another schema than {self._registry.location} does: use the registry that "
                "the log was written with, or none"
            )
        self._headers[topic, schema] = header
        return header

    def forget(self) -> None:
        """Drop what is cached, as the topics may have been deleted and made again."""
        self._headers, self._kept = {}, {}

    def _load(self) -> dict[bytes, str]:
        kept: dict[bytes, str] = {}
        for header, schema in self._stored():
            kept.setdefault(header, schema)
        self._kept = kept
        return kept

    def _stored(self) -> Iterator[tuple[bytes, str]]:
        for fetched in self._reader.read(self._cluster.bounds([_PARTITION])):
            for message in fetched.messages:
                header, schema = message.key(), (message.value() or b"").decode(errors="replace")
                if header and (registry_id(header) is not None or has_fingerprint(schema, header)):
                    yield header, schema
