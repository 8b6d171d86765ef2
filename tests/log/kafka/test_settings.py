"""The URL, the variables and the properties file. None of this needs a broker."""

import logging
import traceback
from contextlib import closing

import pytest

from fabriclog.log.kafka.settings import parse_settings
from fabriclog.log.open_log import open_log
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from support.logs import append, faults
from support.registry import free_port

SECRET = "hunter2-Secret"


@pytest.fixture
def nowhere():
    return f"kafka://127.0.0.1:{free_port()}/p?timeout=200ms"


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("kafka://broker", "kafka://broker:9092/fabriclog"),
        ("kafka://broker:1/", "kafka://broker:1/fabriclog"),
        ("kafka://a:1,[::1]:2,c/prod.east/?partitions=8", "kafka://a:1,[::1]:2,c:9092/prod.east"),
    ],
)
def test_the_location_is_the_url_in_full_without_its_options(url, location):
    assert parse_settings(url).location == location


def test_the_url_overrides_the_variables(monkeypatch):
    monkeypatch.setenv("FABRICLOG_KAFKA_PARTITIONS", "5")
    monkeypatch.setenv("FABRICLOG_KAFKA_KV_RETENTION", "1.5h")
    settings = parse_settings("kafka://b?partitions=7&metrics_retention=2d")
    assert settings.partitions == 7
    assert settings.retention_ms == {"kv": 5_400_000, "metrics": 172_800_000}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"http://me:{SECRET}@b", "must look like kafka://"),
        (f"kafka://me:{SECRET}@b/p", "properties file"),
        (f"kafka://me:a/{SECRET}@b/p", "properties file"),
        (f"kafka://me:{SECRET}?@b/p", "unknown option"),
        ("kafka:///p", "host:port"),
        ("kafka://b:99999/p", "host:port"),
        ("kafka://b/a/b", "prefix"),
        (f"kafka://b?password={SECRET}", "unknown option 'password'"),
        ("kafka://b?faults_retention=1d", "unknown option 'faults_retention'"),
        ("kafka://b?partitions=0", "partitions"),
        ("kafka://b?kv_retention=7", "kv_retention must be a duration"),
        ("kafka://b?timeout=1ms", "timeout"),
        ("kafka://b?config=missing.properties", "missing.properties: no such file"),
        (f"kafka://b?registry=ftp://me:{SECRET}@r", "registry's URL"),
        (f"kafka://b?registry=http://me:12/{SECRET}@r", "registry's URL"),
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        parse_settings(url)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_properties_file_reads_however_it_was_saved(tmp_path, encoding, newline):
    lines = ["# login", "", " sasl.password = a=b#c ", "schema.registry.url=https://me:pw@r/x/"]
    (tmp_path / "my file").write_bytes(newline.join(lines).encode(encoding))
    settings = parse_settings(f"kafka://b?config={tmp_path}/my%20file")
    assert settings.properties == {"sasl.password": "a=b#c"}
    assert settings.registry.location == "https://r/x"
    assert "a=b#c" not in repr(settings)


def test_a_properties_file_that_cannot_be_read_is_refused_without_its_secret(tmp_path):
    url = f"kafka://b?config={tmp_path}/file"
    with pytest.raises(InvalidInput, match="cannot read the Kafka properties"):
        parse_settings(url)
    (tmp_path / "file").write_bytes(f"sasl.password={SECRET}\xe9\n".encode("cp1252"))
    with pytest.raises(InvalidInput, match="not UTF-8") as refusal:
        parse_settings(url)
    assert SECRET[-6:] not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (SECRET, "line 2"),
        (f"{SECRET}==", "line 2"),
        (f"sasl.pasword={SECRET}", "sasl.pasword"),
        (f"security.protocol={SECRET}", "security.protocol"),
        (f"sasl.jaas.config=PlainLoginModule required password='{SECRET}';", "JAAS"),
    ],
)
def test_a_bad_property_is_refused_without_its_secret(tmp_path, nowhere, line, message):
    (tmp_path / "file").write_text(f"sasl.password={SECRET}\n{line}\n")
    with pytest.raises(InvalidInput, match=message) as refusal:
        open_log(tmp_path, f"{nowhere}&config={tmp_path / 'file'}")
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_properties_that_would_lose_events_are_ignored_with_a_warning(tmp_path, nowhere, caplog):
    (tmp_path / "file").write_text("request.required.acks=1\nenable.idempotence=True\n")
    with caplog.at_level(logging.WARNING, "fabriclog"):
        open_log(tmp_path, f"{nowhere}&config={tmp_path / 'file'}").close()
    assert caplog.messages == ["the Kafka property acks is ignored: it is always all"]


@pytest.mark.parametrize(
    "call",
    [
        lambda log: log.identity(),
        lambda log: log.start(),
        lambda log: log.end(),
        lambda log: log.withheld(),
        lambda log: log.check(),
        lambda log: list(log.read({}, {"faults/0": 1})),
        lambda log: log.rounds().poll(),
        lambda log: append(log, faults(1, 1)),
    ],
)
def test_without_a_broker_opening_works_and_each_call_fails(tmp_path, nowhere, call, capfd):
    with (
        closing(open_log(tmp_path, nowhere, create=True)) as log,
        pytest.raises(LogUnavailable, match="no broker answers"),
    ):
        call(log)
    assert capfd.readouterr().err == ""
