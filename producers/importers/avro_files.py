"""The container files that `export avro` writes. Their events keep their ids and clocks."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

import fastavro

from fabriclog.producers.importers.model import Context, Draft, File, Format, Input, checked
from fabriclog.producers.text import NotText
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import STAMP_FIELDS, TOPICS, schema_text
from fabriclog.schemas.resolution import body_reader

MAGIC = rb"Obj\x01"
_FIRST_LINE = "\0avro\n"


def as_json_lines(name: str, stream: IO[bytes]) -> Iterator[str]:
    topics = {json.loads(schema_text(topic))["name"]: topic for topic in TOPICS}
    try:
        reader = fastavro.reader(stream)
        written = json.loads(reader.metadata["avro.schema"])
        for schema in written if isinstance(written, list) else [written]:
            # This refuses a schema by which a few bytes could stand for endless values.
            body_reader(topics[schema["name"].rpartition(".")[2]], json.dumps(schema))
    except Exception:  # fastavro has no one error for bad bytes
        raise NotText(f"{name} is an Avro file, but not one of fabriclog's events") from None
    yield _FIRST_LINE
    try:
        for record in reader:
            yield json.dumps(record, default=datetime.isoformat) + "\n"
    except Exception:
        yield "null\n"


def parse(file: Input) -> Iterator[Draft]:
    if next(file.lines, None) != _FIRST_LINE:
        raise InvalidEvent(None, "this is no Avro container file", file.name)
    for line in file.lines:
        file.read += 1
        where = f"{file.name}, record {file.read}"
        record: dict[str, Any] | None = json.loads(line)
        if record is None or any(record.get(field) is None for field in STAMP_FIELDS):
            raise InvalidEvent(None, "the file is damaged or cut off", where)
        yield Draft(checked(where, {k: value for k, value in record.items() if value is not None}))


def relate(files: list[File[Draft]], context: Context) -> Iterator[Draft]:
    drafts = [one for file in files for one in file.records]
    epochs = {Epoch(one.event["source"], one.event["epoch"]) for one in drafts}
    known = {tuple(map(event.get, STAMP_FIELDS)) for event in context.history.notes(epochs)}
    for one in drafts:
        if (stamp := tuple(map(one.event.get, STAMP_FIELDS))) in known:
            context.already_had += 1
        else:
            known.add(stamp)
            yield one


FORMAT = Format("avro", lambda head: head[:1] == [_FIRST_LINE], parse, relate)
