"""Spools that wait in a home: finding them, telling of them, and sending them."""

import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import fabriclog
from fabriclog.collecting import collect
from fabriclog.log.embedded import EmbeddedLog
from fabriclog.log.open_log import open_log
from fabriclog.operations.location import locate
from fabriclog.operations.spools import spool_doubts
from fabriclog.producers.live.producer import Producer
from support.cli import COMMAND, Cli, run
from support.events import note
from support.kafka import Topics, wait_until
from support.producing import Cable, assert_sound, messages, new_log, of_type, run_host
from support.relay import Relay
from support.release_code import Release

QUICK = "timeout=500ms"

KILLED_COLLECTOR = """
    from fabriclog.collecting import collect
    from fabriclog.producers.live.log_link import LogLink

    class Notes:
        kind = source = "notes"

        def follow(self, recording):
            if sys.argv[2] == "before sending":
                LogLink.append = lambda *_: time.sleep(60)
            recording.add({"type": "note", "message": "collected"})
            recording.commit()
            if sys.argv[2] == "after sending":
                assert recording._producer.flush()
            os.kill(os.getpid(), signal.SIGKILL)

    collect(Notes(), home=paths[0], log=sys.argv[3] or None)
"""


class Idle:
    kind = source = "notes"

    def follow(self, recording):
        pass


class Site:
    """A home whose producers reach a real log by a way that can be cut."""

    def __init__(self, home, url=None, relay=None):
        self.home, self.url, self.relay = home, url, relay
        self.cli = Cli(home, url)
        self.log = open_log(home, url, create=True)
        self.log.identity()

    def spool(self, *texts, source="node", reaches_log=True, close=True):
        """Start an epoch whose notes stay in its spool."""
        self.plug(reaches_log)
        if self.url:
            url = f"{self.cut_url}?{QUICK}"
            producer = fabriclog.producer(source, home=self.home, log=url, stall_seconds=30)
        else:
            self.cable = Cable(self.log, plugged=reaches_log)
            producer = Producer(self.cable, source, state_dir=self.home / "spool")
        self.plug(False)
        for text in texts:
            producer.note(text)
            assert producer.flush() is False
        if close:
            producer.close()
        return producer

    def kill_collector(self, when):
        host = run_host(KILLED_COLLECTOR, self.home, when, self.url or "")
        assert host.returncode == -signal.SIGKILL, host.stderr

    @property
    def cut_url(self):
        return f"kafka://{self.relay.address}/{self.url.rpartition('/')[2]}"

    def plug(self, is_plugged):
        if self.relay:
            self.relay.switch("open" if is_plugged else "cut")
        elif hasattr(self, "cable"):
            self.cable.plugged = is_plugged

    def follow(self, text, ending=""):
        """Run the command that a text advises, of several the one with this ending."""
        advised = re.findall(r"`fabriclog ([^`]*)`", text)
        return self.cli.run(*shlex.split(next(each for each in advised if each.endswith(ending))))

    def listed(self):
        spools = self.cli.json("spools")
        return [(each["source"], each["events"], each["for_log"], each["held"]) for each in spools]

    def make_again(self, *topics):
        admin = Topics(self.url)
        self.log.close()
        for topic in topics or admin.metadata():
            admin.delete(topic)
        self.log = open_log(self.home, self.url, create=True)
        self.log.identity()


@pytest.fixture
def embedded(tmp_path):
    return Site(tmp_path / "home")


@pytest.fixture
def kafka(tmp_path, broker, kafka_url):
    with closing(Relay(broker.address)) as relay:
        site = Site(tmp_path / "home", kafka_url, relay)
        yield site
        site.log.close()


@pytest.fixture(params=["embedded", "kafka"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


def test_answers_tell_of_a_spool_until_it_is_sent_and_its_epoch_closed(site):
    site.cli.append(note("other#1@1"))
    site.spool("one", "two")
    [spool] = site.cli.json("spools")
    assert (spool["source"], spool["for_log"], spool["held"]) == ("node", "this", False)
    coverage = site.cli.json("state")["coverage"]
    assert [topic for topic, is_whole in coverage["topics"].items() if not is_whole] == ["control"]
    assert f"{spool['events']} events of node for the log" in coverage["notes"][0]
    verified = site.cli.run("verify")
    assert verified.exit_code == 1

    sent = site.follow(site.follow(verified.stdout).stdout)

    assert (sent.exit_code, sent.stdout) == (0, f"Sent {spool['name']}: {spool['events']} events\n")
    assert site.cli.ok("spools") == "No spool waits.\n"
    assert messages(site.log)[1:] == ["one", "two"]
    assert site.cli.rows("SELECT closed FROM sources WHERE source = 'node'") == [(True,)]
    assert site.cli.rows("SELECT source FROM cut_offs") == [("node",)]
    assert site.cli.json("state")["complete"]
    site.cli.ok("verify")


def test_the_next_epoch_follows_one_that_was_sent(embedded, caplog):
    embedded.spool("one")
    assert embedded.follow(embedded.follow(caplog.text).stdout).exit_code == 0
    with Producer(embedded.log, "node", state_dir=embedded.home / "spool") as producer:
        producer.note("two")
    assert embedded.cli.value("SELECT count(*) FROM causes") == 1
    assert len(of_type(embedded.log, "source.closed")) == 2
    assert_sound(embedded.log)


def test_a_running_producer_keeps_its_spool(site):
    producer = site.spool("one", close=False)
    [(_, _, _, is_held)] = site.listed()
    assert is_held
    assert not site.cli.json("state")["complete"]
    result = site.cli.run("spools", "send", "node", "--force")
    assert result.exit_code == 1
    assert "a running producer" in result.stdout
    assert messages(site.log) == []
    site.plug(True)
    assert producer.close(wait_seconds=60)
    assert site.listed() == []


def test_two_senders_at_once_send_each_event_once(site):
    site.spool(*map(str, range(5)))
    site.spool("5", source="second")
    waiting = sum(each.events for each in fabriclog.list_spools(site.home, site.url))
    before = sum(site.log.end().values())
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: fabriclog.send_spools(site.home, site.url), range(4)))
    assert [outcome.left for outcome in outcomes] == [()] * 4
    assert sum(each.events for outcome in outcomes for each in outcome.sent) == waiting
    assert sum(site.log.end().values()) == before + waiting + 2
    assert_sound(site.log)


def test_a_sender_that_loses_its_log_loses_no_event(embedded, monkeypatch):
    def append_and_fail(log, batches):
        append(log, batches)
        if of_type(log, "source.closed"):
            raise fabriclog.LogUnavailable("timed out")

    embedded.spool("one")
    append = EmbeddedLog.append
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedLog, "append", append_and_fail)
        assert embedded.cli.run("spools", "send").exit_code == 3
    embedded.cli.append({"type": "note", "message": "two"})
    embedded.cli.ok("spools", "send")
    assert messages(embedded.log) == ["one", "two"]
    assert_sound(embedded.log)


def test_sending_spools_nothing_more_on_a_disk_that_may_be_full(embedded, monkeypatch):
    embedded.spool("one")
    monkeypatch.delattr("fabriclog.producers.live.spool.Spool.add")
    embedded.cli.ok("spools", "send")
    assert len(of_type(embedded.log, "source.closed")) == 1


def test_a_damaged_file_is_told_of_and_becomes_a_gap_that_can_be_accepted(embedded):
    embedded.spool("one", "two", "three")
    second = sorted(embedded.home.glob("spool/*/*/*.spool"))[1]
    second.write_bytes(second.read_bytes().replace(b"two", b"twa"))
    assert "1 damaged file" in embedded.cli.ok("spools")
    assert not any(embedded.cli.json("state")["coverage"]["topics"].values())
    sent = embedded.cli.run("spools", "send")
    assert messages(embedded.log) == ["one", "three"]
    assert "missing" in embedded.follow(sent.stderr, "gaps").stdout
    assert len(list(embedded.home.glob("spool/*/*.damaged"))) == 1
    embedded.cli.ok("gaps", "accept", "--all")
    assert embedded.cli.value("SELECT count(*) FROM events WHERE type = 'note'", at="stable") == 2


@pytest.mark.parametrize("reaches_log", [True, False])
def test_a_producer_sends_its_spool_after_the_url_got_a_broker_and_an_option(
    kafka, broker, reaches_log
):
    kafka.spool("spooled", reaches_log=reaches_log)
    url = kafka.cut_url.replace("//", f"//{broker.address},") + "?timeout=10s"
    kafka.plug(True)
    assert fabriclog.producer("node", home=kafka.home, log=url).close(wait_seconds=60)
    assert messages(kafka.log) == ["spooled"]
    assert_sound(kafka.log)


def test_a_producer_knows_its_log_under_wholly_new_brokers(kafka):
    kafka.spool("spooled")
    assert fabriclog.producer("node", home=kafka.home, log=kafka.url).close(wait_seconds=60)
    assert messages(kafka.log) == ["spooled"]


def test_a_spool_that_never_saw_a_log_at_other_brokers_waits_to_be_asked(kafka, caplog):
    kafka.spool("spooled", reaches_log=False)
    assert fabriclog.producer("node", home=kafka.home, log=kafka.url).close() is False
    assert not kafka.cli.json("state")["complete"]
    assert kafka.listed() == [("node", 1, "unknown", False)]
    assert kafka.cli.run("spools", "send").exit_code == 1
    assert messages(kafka.log) == []
    assert kafka.follow(kafka.follow(caplog.text).stdout, "--force").exit_code == 0
    assert messages(kafka.log) == ["spooled"]


def test_a_spool_is_not_sent_to_another_prefix(kafka, broker):
    kafka.spool("spooled", reaches_log=False)
    kafka.plug(True)
    other = Site(kafka.home, broker.new_url())
    with closing(other.log), fabriclog.producer("node", home=kafka.home, log=other.url) as producer:
        assert producer.flush() is True
        [note] = other.cli.json("state")["coverage"]["notes"]
        assert note.startswith("this home's spools hold 1 event of node for another log")
        other.cli.ok("verify")
        left = other.cli.run("spools", "send")
        assert (left.exit_code, messages(other.log)) == (1, [])
    assert other.follow(left.stdout, kafka.cut_url).exit_code == 0
    assert messages(kafka.log) == ["spooled"]


def test_topics_that_were_all_made_again_get_a_spool_only_when_asked(kafka):
    kafka.spool("old")
    kafka.make_again()
    kafka.plug(True)
    kafka.cli = Cli(kafka.home, kafka.cut_url)
    with fabriclog.producer("node", home=kafka.home, log=kafka.cut_url) as producer:
        producer.note("new")
        assert producer.flush(wait_seconds=60)
    assert messages(kafka.log) == ["new"]
    assert_sound(kafka.log)
    left = kafka.cli.run("spools", "send")
    assert "made anew" in left.stdout
    assert kafka.follow(left.stdout, "--force").exit_code == 0
    assert sorted(messages(kafka.log)) == ["new", "old"]


def test_a_running_producer_sets_its_spool_aside_when_the_topics_are_made_again(kafka):
    producer = kafka.spool("old", close=False)
    kafka.make_again()
    kafka.plug(True)
    wait_until(lambda: of_type(kafka.log, "source.heartbeat"))
    producer.note("new")
    assert producer.close() is False
    assert messages(kafka.log) == ["new"]
    assert kafka.follow(kafka.cli.ok("spools"), "--force").exit_code == 0
    assert messages(kafka.log) == ["old", "new"]
    assert_sound(kafka.log)


def test_a_log_with_one_topic_made_again_is_still_the_spool_s_log(kafka):
    kafka.spool("spooled")
    kafka.make_again("kv")
    assert fabriclog.producer("node", home=kafka.home, log=kafka.url).close(wait_seconds=60)
    assert messages(kafka.log) == ["spooled"]


def test_with_the_brokers_down_spools_are_listed_and_kept(kafka):
    kafka.spool("spooled")
    cli = Cli(kafka.home, f"{kafka.cut_url}?{QUICK}")
    assert [each["for_log"] for each in cli.json("spools")] == ["this"]
    assert cli.run("spools", "send").exit_code == 3
    assert len(kafka.listed()) == 1


def test_without_the_url_a_spool_s_log_is_named_and_no_log_is_made(kafka):
    kafka.spool("spooled")
    kafka.plug(True)
    kafka.cli = Cli(kafka.home)
    left = kafka.cli.run("spools", "send")
    assert not (kafka.home / "log.sqlite").exists()
    assert kafka.follow(left.stdout, kafka.cut_url).exit_code == 0
    assert messages(kafka.log) == ["spooled"]


def test_a_secret_in_the_url_is_neither_stored_nor_shown(kafka):
    url = f"{kafka.cut_url}?{QUICK}&registry=http://me:hunter2@{kafka.relay.address}"
    kafka.plug(False)
    with fabriclog.producer("node", home=kafka.home, log=url) as producer:
        producer.note("spooled")
    shown = Cli(kafka.home, url).run("spools").output
    stored = b"".join(path.read_bytes() for path in kafka.home.rglob("*") if path.is_file())
    assert kafka.cut_url in shown
    assert "hunter2" not in shown
    assert b"hunter2" not in stored


def spool_with_release(release, site, url, *, writes_first=False):
    script = """
        with fabriclog.producer("node", home=args[0], log=args[1]) as producer:
            producer.note(args[2])
            assert producer.flush(wait_seconds=int(args[3])) is bool(int(args[3]))
    """
    if writes_first:
        release.run(script, site.home, url, "first", 60)
    site.plug(False)
    release.run(script, site.home, url, "spooled", 0)
    site.plug(True)


@pytest.mark.parametrize("added", ["", "&partitions=3"])
@pytest.mark.parametrize("by", ["producer", "command"])
def test_the_release_s_spool_is_sent(release, kafka, broker, added, by):
    spool_with_release(release, kafka, f"{kafka.cut_url}?{QUICK}")
    brokers = f"//{broker.address}," if added else "//"
    url = f"{kafka.cut_url.replace('//', brokers)}?{QUICK}{added}"
    if by == "producer":
        assert fabriclog.producer("node", home=kafka.home, log=url).close(wait_seconds=60)
    else:
        Cli(kafka.home, url).ok("spools", "send")
    assert messages(kafka.log) == ["spooled"]
    assert len(of_type(kafka.log, "source.closed")) == 1
    assert kafka.listed() == []


def test_the_release_s_spool_under_a_forgotten_url_is_known_by_its_earlier_events(
    release, kafka, broker
):
    spool_with_release(release, kafka, f"{kafka.cut_url}?timeout=2s", writes_first=True)
    assert fabriclog.producer("node", home=kafka.home, log=kafka.url).close() is False
    other = Site(kafka.home, broker.new_url())
    with closing(other.log):
        assert other.listed() == [("node", 2, "unknown", False)]
    assert kafka.listed() == [("node", 2, "this", False)]
    kafka.cli.ok("spools", "send")
    assert messages(kafka.log) == ["first", "spooled"]
    assert_sound(kafka.log)


@pytest.mark.parametrize("by", ["producer", "command"])
def test_the_release_s_spool_in_a_user_s_own_folder_is_sent(release, embedded, tmp_path, by):
    state = tmp_path / "my state"
    script = """
        def open_log():
            raise fabriclog.LogUnavailable("down")

        with fabriclog.Producer(open_log, "node", state_dir=args[0]) as producer:
            producer.note("spooled")
    """
    release.run(script, state)
    if by == "producer":
        assert fabriclog.producer("node", home=embedded.home, state_dir=state).close()
    else:
        assert embedded.follow(embedded.cli.ok("spools", "--state-dir", state)).exit_code == 0
    assert messages(embedded.log) == ["spooled"]
    assert len(of_type(embedded.log, "source.closed")) == 1


def test_what_a_killed_collector_had_not_sent_is_told_of_and_sent(site):
    site.kill_collector("before sending")
    assert [(source, for_log) for source, _, for_log, _ in site.listed()] == [("notes", "this")]
    assert not site.cli.json("state")["complete"]
    site.cli.ok("spools", "send")
    assert messages(site.log) == ["collected"]
    assert site.listed() == []
    assert_sound(site.log)


def test_a_killed_collector_s_last_batch_is_no_spool_if_it_arrived(embedded):
    embedded.kill_collector("after sending")
    assert embedded.listed() == []
    assert embedded.cli.json("state")["complete"]


def test_a_collector_does_not_send_its_last_batch_to_a_log_that_was_made_again(embedded):
    embedded.kill_collector("before sending")
    for path in embedded.home.glob("log.sqlite*"):
        path.unlink()
    log = new_log(embedded.home)
    collect(Idle(), home=embedded.home, once=True)
    assert messages(log) == []
    assert embedded.follow(embedded.cli.ok("spools"), "--force").exit_code == 0
    assert messages(log) == ["collected"]


def test_damaged_positions_are_a_warning_for_answers_and_an_error_for_the_list(embedded):
    folder = embedded.home / "collectors" / "notes"
    folder.mkdir(parents=True)
    (folder / "positions.sqlite").write_bytes(b"not a database" * 100)
    [warning] = embedded.cli.json("state")["coverage"]["notes"]
    assert f"{folder}/positions.sqlite is damaged" in warning
    assert embedded.cli.run("spools").exit_code == 3


def test_an_answer_does_not_ask_the_log_where_no_spool_waits(embedded):
    Producer(embedded.log, "node", state_dir=embedded.home / "spool").close()
    assert spool_doubts(locate(embedded.home, None), log=object()) == []


def test_an_answer_only_weighs_a_large_spool(embedded, monkeypatch):
    embedded.spool("one")
    monkeypatch.setattr("fabriclog.operations.spools._READ_BYTES_MAX", 100)
    monkeypatch.delattr("fabriclog.operations.find_spools.read_spool_file")
    coverage = embedded.cli.json("state")["coverage"]
    assert "KiB of node for the log" in coverage["notes"][0]
    assert not any(coverage["topics"].values())


def test_spools_are_chosen_by_source_or_by_a_shortened_name(embedded):
    for source in ("a", "a/1", "b"):
        embedded.spool(source, source=source)
    [name] = [each["name"] for each in embedded.cli.json("spools") if each["source"] == "b"]
    sent = embedded.cli.json("spools", "send", "a/1", name[:6], "b")
    assert [(each["source"], each["sent"]) for each in sent] == [("a/1", True), ("b", True)]
    assert [source for source, *_ in embedded.listed()] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["send", "nobody"], "'nobody' is no spool that waits"),
        (["send", "--force"], "--force needs the spools' names"),
        (["--state-dir", "nowhere"], "there is no state folder"),
    ],
)
def test_a_wrong_call_names_its_cause_and_sends_nothing(embedded, arguments, cause):
    embedded.spool("one")
    result = embedded.cli.run("spools", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert messages(embedded.log) == []


def test_a_home_that_is_not_there_is_not_taken_for_an_empty_one(tmp_path):
    result = run("spools", "--home", tmp_path / "typo")
    assert result.exit_code == 2
    assert "no fabriclog home" in result.stderr


def test_a_source_s_name_stays_text(embedded):
    embedded.spool("one", source="a\x1b[2J")
    command = [*COMMAND, *embedded.cli.where, "spools"]
    screen = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert r"a\x1b[2J/" in screen
    assert "\x1b" not in screen + embedded.cli.ok("spools", "send")
