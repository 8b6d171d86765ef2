"""`collect vllm` and `collect sglang`: the KV events of many engines, in one thread."""

from collections.abc import Sequence
from time import monotonic

import zmq

from fabriclog.producers.collectors.kv_events.feed import REPLAY_SECONDS, RankFeed
from fabriclog.producers.collectors.kv_events.rows import KvRows
from fabriclog.producers.collectors.kv_events.sequence import BatchSequence
from fabriclog.producers.collectors.kv_events.sockets import EngineRank, RankSockets, read_endpoint
from fabriclog.producers.collectors.session import TICK_SECONDS, Recording, Unreachable
from fabriclog.producers.collectors.settings import checked_flag, one_each
from fabriclog.producers.importers.kv.frames import holder_of
from fabriclog.producers.importers.kv.tiers import REPEATS
from fabriclog.producers.importers.options import read_options
from fabriclog.schemas.errors import InvalidInput

PUBLISHERS_MAX = 4096
_SOCKETS_EACH = 8
_COMMIT_SECONDS = 0.1
_COMMIT_BYTES = 8 << 20
_CONNECT_SECONDS = 3.0
# Placing history reads the log, so the replays of all engines are gathered for up to this long.
_GATHER_SECONDS = 5.0


class KvEvents:
    """Collects the KV-cache events of the vLLM or SGLang engines at `endpoints`.

    `replays` and `holders` have an entry for each endpoint, or none.
    """

    kind = "kv"

    def __init__(
        self,
        endpoints: Sequence[str],
        *,
        replays: Sequence[str] = (),
        holders: Sequence[str] = (),
        ranks: int = 1,
        bind: bool = False,
        topic: str = "",
        model: str | None = None,
        hash_space: str | None = None,
        block_bytes: int | None = None,
        source: str = "vllm",
        repeats: str | None = None,
    ) -> None:
        if not 1 <= ranks * len(endpoints) <= PUBLISHERS_MAX:
            raise InvalidInput(
                f"the number of endpoints times --ranks must be from 1 to {PUBLISHERS_MAX:,}"
            )
        self.source = source
        self._topic = topic
        self._publishers = [
            _publisher(endpoint, replay, holder, rank, bind)
            for endpoint, replay, holder in zip(
                endpoints,
                one_each("--replay", replays, endpoints),
                one_each("--holder", holders, endpoints),
                strict=True,
            )
            for rank in range(ranks)
        ]
        _refuse_collisions(self._publishers)
        written = {
            "model": checked_flag("--model", "holder", model),
            "hash_space": checked_flag("--hash-space", "holder", hash_space) or model,
            "bytes": checked_flag("--block-bytes", "bytes", block_bytes),
            # With a version, a write leaves one copy however often it comes.
            "version": 0 if read_options([REPEATS], repeats=repeats).repeats == "hits" else None,
        }
        self._written = {name: value for name, value in written.items() if value is not None}
        self._streams = [
            f"the holder {holder_of(one.engine, index % ranks)}"
            for index, one in enumerate(self._publishers)
        ]

    def follow(self, recording: Recording) -> None:
        if recording.once and not all(one.replay for one in self._publishers):
            raise InvalidInput("--once reads the replay buffer, so it needs --replay")
        rows = KvRows(recording, self._written)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        context.set(zmq.MAX_SOCKETS, 64 + _SOCKETS_EACH * len(self._publishers))
        try:
            feeds = []
            for publisher, name in zip(self._publishers, self._streams, strict=True):
                position, stream = recording.position(name), recording.stream(name, ("kv",))
                sequence = BatchSequence(publisher.engine, position, stream, rows, recording)
                sockets = RankSockets(context, publisher, self._topic)
                feeds.append(RankFeed(publisher, sockets, sequence, recording))
            _Loop(feeds, rows, recording).run()
        except zmq.ZMQError as error:
            raise InvalidInput(f"cannot open more sockets: {error}; see `ulimit -n`") from None
        finally:
            context.destroy(linger=0)


class _Loop:
    """Steps all feeds in turn, and commits what they gathered ten times a second."""

    def __init__(self, feeds: list[RankFeed], rows: KvRows, recording: Recording) -> None:
        self._feeds, self._rows, self._recording = feeds, rows, recording
        self._began = self._committed = monotonic()

    def run(self) -> None:
        recording, feeds = self._recording, self._feeds
        while not recording.is_over() and not (recording.once and all(map(self._is_done, feeds))):
            self._step()
        # What has arrived is recorded, as there may be no replay socket to give it again.
        ends = monotonic() + REPLAY_SECONDS + 1
        while (self._step() or any(feed.held for feed in feeds)) and monotonic() < ends:
            pass
        for feed in feeds:
            feed.finish()
        self._commit()
        if not recording.is_interrupted():
            self._require_answers()

    def _step(self) -> bool:
        busy = []
        for feed in self._feeds:
            busy.append(feed.step())
            if self._rows.size_bytes >= _COMMIT_BYTES:
                self._commit()
        waited = monotonic() - self._committed
        if waited >= _COMMIT_SECONDS and (waited >= _GATHER_SECONDS or not self._is_gathering()):
            self._commit()
            self._warn_of_absent()
        if not any(busy):
            poller = zmq.Poller()
            for feed in self._feeds:
                for socket in feed.sockets.awaited(live=feed.held is None):
                    poller.register(socket, zmq.POLLIN)
            poller.poll(int(TICK_SECONDS * 1000))
        return any(busy)

    def _commit(self) -> None:
        for feed in self._feeds:
            feed.sequence.save()
            if self._is_absent(feed):
                feed.sequence.stream.cannot_see(f"no publisher is at {feed.publisher.endpoint}")
            elif feed.sockets.is_connected and not feed.is_catching_up:
                feed.sequence.sees(has_replayed=bool(feed.publisher.replay) and not feed.unanswered)
        self._rows.flush()
        self._recording.commit()
        self._committed = monotonic()

    def _is_gathering(self) -> bool:
        """Whether history is held, and a replay that may add to it is under way."""
        return any(feed.sequence.holds_history for feed in self._feeds) and any(
            feed.is_catching_up and feed.sockets.is_connected for feed in self._feeds
        )

    def _is_absent(self, feed: RankFeed) -> bool:
        return not feed.sockets.is_connected and monotonic() - self._began > _CONNECT_SECONDS

    def _is_done(self, feed: RankFeed) -> bool:
        """An engine that never pauses is caught up with once its live feed has been reached."""
        return feed.is_caught_up or feed.unanswered > 0 or self._is_absent(feed)

    def _warn_of_absent(self) -> None:
        for feed in filter(self._is_absent, self._feeds):
            self._recording.warn(f"no publisher is at {feed.publisher.endpoint}; still trying")

    def _require_answers(self) -> None:
        once = self._recording.once
        silent = [
            f"{feed.publisher.replay if feed.has_answered else feed.publisher.endpoint}"
            for feed in self._feeds
            if not (feed.is_caught_up if once else feed.has_answered)
        ]
        if len(silent) >= (1 if once else len(self._feeds)):
            raise Unreachable(f"no KV event publisher answered at {', '.join(silent)}")


def _publisher(
    endpoint: str, replay: str | None, holder: str | None, rank: int, bind: bool
) -> EngineRank:
    engine = holder or read_endpoint(endpoint, bind=bind).partition("://")[2]
    checked_flag("--holder", "holder", holder_of(engine, 2**16))
    replay = replay and read_endpoint(replay, rank)
    return EngineRank(engine, read_endpoint(endpoint, rank, bind=bind), replay, bind)


def _refuse_collisions(publishers: list[EngineRank]) -> None:
    seen: set[str] = set()
    for publisher in publishers:
        for endpoint in filter(None, (publisher.endpoint, publisher.replay)):
            if endpoint in seen:
                raise InvalidInput(
                    f"{endpoint} would be used twice; note that each rank adds 1 to both ports"
                )
            seen.add(endpoint)
