"""A spool goes to its own log, and to no other."""

import errno
import hashlib
import shutil

import pytest

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.producers.live.destination import Destination, Match, match_url_hash
from fabriclog.producers.live.epoch_folder import EpochFolder
from fabriclog.producers.live.producer import Producer
from fabriclog.schemas.errors import LogUnavailable
from support.producing import (
    Cable,
    all_events,
    assert_sound,
    messages,
    new_log,
    of_type,
    wait_until,
)

IDS = {"control": "c1", "kv": "k1"}
NEW_IDS = {"control": "c2", "kv": "k2"}


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path / "home")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def spool(log, state, message, *, reaches_log=True):
    """Run an epoch that ends with one note in its spool."""
    cable = Cable(log, plugged=reaches_log)
    with Producer(cable, "node", state_dir=state) as producer:
        cable.plugged = False
        producer.note(message)


def made_again(log):
    shutil.rmtree(log.path.parent)
    return new_log(log.path.parent)


def folders(state):
    return [EpochFolder(path.parent) for path in state.glob("*/*/state.json")]


@pytest.mark.parametrize(
    ("location", "identity", "reached", "match"),
    [
        ("kafka://far:1/p", IDS, True, Match.THIS),
        ("kafka://far:1/p", IDS, False, Match.THIS),
        ("kafka://a:1/p", IDS | {"kv": "k0"}, True, Match.THIS),
        ("kafka://a:1,b:1/p", NEW_IDS, True, Match.OTHER),
        ("kafka://a:1/p", NEW_IDS, False, Match.THIS),
        ("kafka://far:1/p", NEW_IDS, False, Match.OTHER),
        ("kafka://B:1,c:1/p", None, False, Match.THIS),
        ("kafka://a:1/q", None, False, Match.OTHER),
        ("kafka://far:1/p", None, False, Match.UNKNOWN),
        ("/home/log.sqlite", None, False, Match.OTHER),
    ],
)
def test_identity_decides_and_then_the_address(location, identity, reached, match):
    log = Destination("kafka://a:1,b:1/p").reached_as(IDS)
    assert Destination(location, identity, reached).match(log) is match


@pytest.mark.parametrize(
    ("then", "now", "match"),
    [
        ("kafka://a/p", "kafka://a/p?timeout=10s", Match.THIS),
        ("kafka://b,a/p/?partitions=6", "kafka://a,c,b/p?timeout=1s&partitions=6", Match.THIS),
        ("kafka://a", "kafka://a,b/?timeout=1s", Match.THIS),
        ("kafka://a,b,c/p", f"kafka://{','.join('abcdefghijkl')}/p", Match.THIS),
        ("kafka://a/q", "kafka://a/p", Match.UNKNOWN),
        ("kafka://b/p", "kafka://a/p", Match.UNKNOWN),
    ],
)
def test_a_hash_of_a_url_is_known_after_brokers_and_options_were_added(then, now, match):
    url_hash = hashlib.sha256(then.encode()).hexdigest()[:12]
    assert match_url_hash(url_hash, Destination(url=now)) is match


@pytest.mark.parametrize("starts_cut_off", [False, True])
def test_a_log_that_was_made_again_does_not_get_the_old_one_s_spool(
    log, state, starts_cut_off, caplog
):
    spool(log, state, "old")
    cable = Cable(new := made_again(log), plugged=not starts_cut_off)
    with Producer(cable, "node", state_dir=state) as producer:
        assert producer.flush() is not starts_cut_off
        cable.plugged = True
        assert producer.flush(wait_seconds=60)
        producer.note("new")
    assert messages(new) == ["new"]
    assert_sound(new)
    assert len(list(state.glob("*/*/*.spool"))) == 1
    assert caplog.text.count("they are for another log") == 1


def test_one_state_folder_serves_two_logs(log, state, tmp_path):
    other = new_log(tmp_path / "other")
    for each, message in ((log, "mine"), (other, "theirs")):
        spool(each, state, message)
    for each, message in ((log, "mine"), (other, "theirs")):
        assert Producer(each, "node", state_dir=state).close()
        assert messages(each) == [message]
        assert_sound(each)


def test_another_log_s_clock_is_not_adopted(log, state):
    with Producer(Cable(log, plugged=False), "node", state_dir=state) as producer:
        first = producer.note("for one log")
    elsewhere = Cable(log, plugged=False)
    elsewhere.location = "kafka://broker:9092/prod"
    with Producer(elsewhere, "node", state_dir=state) as producer:
        assert producer.note("for another").clock == first.clock


def test_a_spool_follows_its_log_to_another_address(log, state, tmp_path):
    spool(log, state, "reached")
    spool(log, state, "never reached", reaches_log=False)
    moved = new_log(log.path.parent.rename(tmp_path / "moved"))
    assert Producer(moved, "node", state_dir=state).close()
    assert messages(moved) == ["reached", "never reached"]
    assert len(of_type(moved, "source.closed")) == 2
    assert_sound(moved)


def test_a_running_producer_keeps_its_spool_from_a_log_that_took_its_own_s_place(
    log, state, tmp_path
):
    cable, new = Cable(log), new_log(tmp_path / "new")
    with Producer(cable, "node", state_dir=state) as producer:
        cable.plugged = False
        producer.note("old")
        assert producer.flush() is False
        cable.log, cable.plugged = new, True
        wait_until(lambda: of_type(new, "source.heartbeat"))
        producer.note("new")
        assert producer.flush() is False
    assert messages(new) == ["new"]
    assert len(of_type(new, "source.closed")) == 1
    assert Producer(log, "node", state_dir=state).close()
    assert messages(log) == ["old"]


def test_a_producer_that_cannot_even_name_its_log_keeps_its_events_apart(log, state, tmp_path):
    spool(log, state, "theirs", reaches_log=False)
    with Producer(lambda: EmbeddedLog(tmp_path / "late"), "node", state_dir=state) as producer:
        producer.note("mine")
        assert producer.flush() is False
        late = new_log(tmp_path / "late")
        wait_until(lambda: messages(late))
    assert messages(late) == ["mine"]
    assert Producer(log, "node", state_dir=state).close()
    assert messages(log) == ["theirs"]


def test_flush_sends_what_an_overlapping_run_left_after_this_one_began(log, state):
    cable = Cable(log)
    earlier = Producer(cable, "node", state_dir=state)
    with Producer(log, "node", state_dir=state) as producer:
        cable.plugged = False
        earlier.note("left")
        assert earlier.flush() is False
        assert producer.flush() is True
        earlier.close()
        assert producer.flush() is True
        assert messages(log) == ["left"]
    assert_sound(log)


def test_flush_is_false_while_someone_else_has_an_earlier_spool(log, state):
    spool(log, state, "earlier")
    [folder] = folders(state)
    with folder.claim():
        producer = Producer(log, "node", state_dir=state)
        assert producer.flush() is False
    assert producer.close() is True
    assert messages(log) == ["earlier"]


def test_flush_is_false_while_a_full_disk_keeps_an_earlier_spool_from_being_sent(
    log, state, monkeypatch
):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    spool(log, state, "earlier")
    with monkeypatch.context() as patch:
        patch.setattr(EpochFolder, "write_state", no_room)
        producer = Producer(log, "node", state_dir=state)
        producer.note("later")
        assert producer.close() is False
    assert messages(log) == ["later"]
    assert Producer(log, "node", state_dir=state).close() is True
    assert sorted(messages(log)) == ["earlier", "later"]


@pytest.mark.parametrize("content", [b"", b"[]", b'{"location": 1, "identity": 2, "reached": 3}'])
def test_a_spool_whose_log_is_unknown_is_kept_and_flush_says_so(log, state, content, caplog):
    spool(log, state, "earlier")
    next(state.glob("*/*/log.json")).write_bytes(content)
    producer = Producer(log, "node", state_dir=state)
    producer.note("later")
    assert producer.close() is False
    assert messages(log) == ["later"]
    assert all_events(log)[-1]["type"] == "source.closed"
    assert "fabriclog spools --state-dir" in caplog.text


def test_restarts_in_an_outage_share_one_limit_and_do_not_pile_up_folders(log, state):
    spool(log, state, "reached")
    cable = Cable(log, plugged=False)
    with Producer(cable, "node", state_dir=state, spool_bytes_max=1) as producer:
        assert producer.flush() is False
        with pytest.raises(LogUnavailable, match="is full"):
            producer.note("refused")
    for number in range(4):
        spool(log, state, str(number), reaches_log=False)
    assert len(folders(state)) == 2
    assert Producer(log, "node", state_dir=state).close()
    assert messages(log) == ["reached", "0", "1", "2", "3"]
    assert_sound(log)
