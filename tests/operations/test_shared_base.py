"""A new replica starts from a shared base, once Kafka has dropped what it would need."""

import shutil
import signal

import pytest

import fabriclog
from support.cli import Cli
from support.events import add, evict, write
from support.following import following
from support.kafka import Topics, wait_until
from support.pruning import EVENTS, answers, failed_checks, opened


def expire_kv(recorder):
    for name, end in recorder.log.end().items():
        if name.startswith("kv/") and end:
            Topics(recorder.log_url).drop_before("kv", int(name[3:]), end)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_replica_and_its_subscriber_reach_the_same_state(tmp_path, kafka_url, is_pruned):
    shared, cli = tmp_path / "shared", Cli(tmp_path / "new", kafka_url)
    with opened(tmp_path / "old", kafka_url) as old:
        add(old, *EVENTS)
        if is_pruned:
            old.prune("kv", before="clock:12")
        old.share_base(shared)
        assert old.share_base(shared).files == 0
        expire_kv(old)
        add(old, evict("w#9@30", 1), write("w#10@31", 5))

        assert "--from-base FOLDER" in cli.run("project").stderr
        cli.ok("project", "--from-base", shared)
        assert "goes on from them" in cli.run("project", "--from-base", shared).stderr
        with fabriclog.open(cli.home, kafka_url) as new:
            assert answers(new) == answers(old) and answers(new)[0][2].complete
            new.project(rebuild=True)
            assert (answers(new), failed_checks(new)) == (answers(old), [])
            with new.at() as state:
                add(old, write("w#11@32", 6))
                with fabriclog.subscribe(cli.home, kafka_url, start=state, follow=False) as events:
                    assert [each.id for each in events] == ["w/1#11"]


def test_pruning_leaves_kafka_alone_and_a_rebuild_does_not_bring_the_events_back(
    tmp_path, kafka_url
):
    with opened(tmp_path, kafka_url) as recorder:
        add(recorder, *EVENTS)
        before = answers(recorder)
        recorder.prune("kv", before="clock:12")
        shutil.rmtree(tmp_path / "store")
        assert recorder.project().events == len(EVENTS) - 3
        assert answers(recorder) == before and not any(recorder.log.start().values())

        expire_kv(recorder)
        shutil.rmtree(tmp_path / "store")
        with pytest.raises(fabriclog.LogDamaged, match="dropped records"):
            recorder.project()


def test_a_follower_shares_its_base(tmp_path):
    with opened(tmp_path / "home") as recorder:
        add(recorder, *EVENTS)
        with following(Cli(recorder.home), "--share-base", tmp_path / "shared") as service:
            wait_until(lambda: list((tmp_path / "shared").rglob("*.json")))
            service.stop(signal.SIGTERM)
        (tmp_path / "twin").mkdir()
        recorder.close()
        shutil.copy(recorder.home / "log.sqlite", tmp_path / "twin")
        with fabriclog.open(tmp_path / "twin") as twin:
            assert twin.start_from_base(tmp_path / "shared") and twin.project().read == 0
            assert answers(twin) == answers(recorder)


def test_a_base_of_another_log_or_none_is_refused(tmp_path):
    with opened(tmp_path / "one") as one, opened(tmp_path / "two") as two:
        add(one, *EVENTS)
        add(two, *EVENTS)
        with pytest.raises(fabriclog.InvalidInput, match="there is no base"):
            two.start_from_base(tmp_path / "shared")
        one.share_base(tmp_path / "shared")
        with pytest.raises(fabriclog.InvalidInput, match="is another log"):
            two.start_from_base(tmp_path / "shared")
        with pytest.raises(fabriclog.InvalidInput, match="the base of another log"):
            two.share_base(tmp_path / "shared")
        with pytest.raises(fabriclog.InvalidInput, match="is a home"):
            two.share_base(one.home)


def twin_of(recorder, home):
    """A home with a copy of the same log."""
    home.mkdir()
    recorder.close()
    shutil.copy(recorder.home / "log.sqlite", home)
    return home


def test_a_home_that_is_behind_does_not_replace_a_shared_base(tmp_path):
    with opened(tmp_path / "ahead") as ahead:
        add(ahead, *EVENTS[:5])
        twin_of(ahead, tmp_path / "behind")
    with opened(tmp_path / "ahead") as ahead, opened(tmp_path / "behind") as behind:
        add(ahead, *EVENTS[5:])
        ahead.share_base(tmp_path / "shared")
        with pytest.raises(fabriclog.InvalidInput, match="has events that"):
            behind.share_base(tmp_path / "shared")


def test_a_replica_that_lost_its_store_does_not_keep_its_own_older_base(tmp_path):
    with opened(tmp_path / "first") as first:
        add(first, *EVENTS)
        twin_of(first, tmp_path / "replica")
    with opened(tmp_path / "first") as first, opened(tmp_path / "replica") as replica:
        replica.prune("kv", before="clock:3")
        first.prune("kv", before="clock:20")
        first.share_base(tmp_path / "shared")
        replica.share_base(tmp_path / "older")
        expected = answers(first)
    shutil.copy(tmp_path / "first" / "log.sqlite", tmp_path / "replica")
    for home in ("first", "replica"):
        shutil.rmtree(tmp_path / home / "store")

    with opened(tmp_path / "replica") as replica:
        assert replica.start_from_base(tmp_path / "shared")
        replica.project(rebuild=True)
        assert (answers(replica), failed_checks(replica)) == (expected, [])
    with (
        opened(tmp_path / "first") as first,
        pytest.raises(fabriclog.InvalidInput, match="does not cover"),
    ):
        first.start_from_base(tmp_path / "older")
