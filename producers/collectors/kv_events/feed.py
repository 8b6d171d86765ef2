"""Follows one engine rank: takes live batches in order, and asks its replay socket for the rest.

Batches are numbered, and `sequence.next` is the one that is due. A live batch with that number is
recorded. One with a lower number is a repeat, or shows that the engine has restarted. One with a
higher number is *held*, and those behind it wait in the socket, while a replay fills the hole.
What the replay cannot give is recorded as a gap. So batches are recorded once, and in order.

A replay starts at the last batch recorded, whose content shows whether the engine has restarted.
One is also requested after each new connection and when the engine is quiet.
"""

from dataclasses import dataclass
from time import monotonic

from fabriclog.producers.collectors.kv_events.sequence import (
    BatchSequence,
    ReceivedBatch,
    fingerprint_of,
)
from fabriclog.producers.collectors.kv_events.sockets import EngineRank, RankSockets
from fabriclog.producers.collectors.session import Recording
from fabriclog.producers.importers.kv.frames import (
    END_OF_REPLAY,
    Unreadable,
    read_batch,
    split_frames,
)

REPLAY_SECONDS = 3.0
_MESSAGES_PER_STEP = 256
# No later batch reveals the loss of the last one, so a quiet engine is asked for a replay.
_FIRST_PROBE_SECONDS, _PROBE_SECONDS = 1.0, 10.0
# After so many unanswered requests in a row, holes no longer wait for the replay socket.
_UNANSWERED_MAX = 2


@dataclass
class _ReplayRequest:
    from_seq: int
    expires: float
    has_reply: bool = False
    has_progress: bool = False


class RankFeed:
    """Merges one rank's live and replayed batches into one sequence. It never blocks."""

    def __init__(
        self,
        publisher: EngineRank,
        sockets: RankSockets,
        sequence: BatchSequence,
        recording: Recording,
    ) -> None:
        self.publisher = publisher
        self.sockets = sockets
        self.sequence = sequence
        self.held: ReceivedBatch | None = None
        self.has_answered = False
        self.is_caught_up = False
        # Whether a replay is awaited or under way since the last new connection.
        self.is_catching_up = publisher.replay is not None
        self.unanswered = 0
        self._recording = recording
        self._request: _ReplayRequest | None = None
        self._last_live: int | None = None
        self._unreadable_seq: int | None = None
        # Whether this may be another run of the engine, and whether a replay has passed the feed.
        self._may_have_restarted = True
        self._is_ahead = False
        self._probe_due = 0.0

    def step(self) -> bool:
        """Do what can be done without waiting. Says whether more may be there."""
        if self.sockets.has_changed():
            self.has_answered = self._may_have_restarted = True
            self._is_ahead, self._probe_due, self.unanswered = False, 0.0, 0
            self.is_catching_up = self.publisher.replay is not None
        for _ in range(_MESSAGES_PER_STEP):
            if not (self._read_live() | self._place_held() | self._read_replayed()):
                self._check_timers()
                return False
        return True

    def finish(self) -> None:
        """At the end of a run, record a last batch that could not be read as lost."""
        if self._unreadable_seq == self.sequence.next and self.publisher.replay is None:
            self.sequence.lose_until(self.sequence.next + 1, "they could not be read")

    def _read_live(self) -> bool:
        if self.held is not None or (frames := self.sockets.next_live()) is None:
            return False
        self._probe_due = monotonic() + _FIRST_PROBE_SECONDS
        seq = None
        try:
            seq, payload = split_frames(frames)
            message = ReceivedBatch(
                seq, fingerprint_of(seq, payload), len(payload), read_batch(payload)
            )
        except Unreadable as error:
            # Its number may be garbage too. If it was a real batch, the next one shows the hole.
            if seq == self.sequence.next:
                self._unreadable_seq = seq
            self._skip_unreadable(error)
            return True
        if seq < self.sequence.next and not self._shows_restart(message):
            self._count_repeat()
        else:
            if seq < self.sequence.next:
                self._restart()
            self.sequence.begin_with(message.batch)
            self.held = message
        self._last_live = seq
        return True

    def _shows_restart(self, message: ReceivedBatch) -> bool:
        """Whether a live batch with a past number comes from a restart, and is no repeat."""
        has_fallen = self._last_live is not None and message.seq < self._last_live
        is_same = self.sequence.has_same(message.seq, message.fingerprint)
        if is_same is None:
            return has_fallen or not self._is_ahead
        return not is_same or (has_fallen and message.seq == 0)

    def _place_held(self) -> bool:
        message, sequence = self.held, self.sequence
        if message is None:
            return False
        needs_replay = message.seq > sequence.next or (
            self._may_have_restarted and sequence.next > message.batch.first_seq
        )
        if needs_replay and self.publisher.replay and self.unanswered < _UNANSWERED_MAX:
            if self._request is None:
                self._request_replay()
            return False
        why = "its replay socket does not answer"
        self._take_held(why if self.publisher.replay else "no replay socket was named")
        return True

    def _take_held(self, why_lost: str) -> None:
        message, self.held, self._may_have_restarted = self.held, None, False
        if self._request is not None:
            self._close_replay()
        if message is not None:
            self.sequence.lose_until(message.seq, why_lost)
            self.sequence.take(message)
            self.is_caught_up, self.is_catching_up = self.unanswered == 0, False

    def _read_replayed(self) -> bool:
        request = self._request
        if request is None or (frames := self.sockets.next_replayed()) is None:
            return False
        try:
            seq, payload = split_frames(frames)
        except Unreadable as error:
            self._skip_unreadable(error)
            return True
        self.has_answered, self.unanswered = True, 0
        request.expires = monotonic() + REPLAY_SECONDS
        if seq == END_OF_REPLAY:
            self._end_replay(request)
        else:
            request.has_reply = True
            self._place_replayed(request, seq, payload)
        return True

    def _place_replayed(self, request: _ReplayRequest, seq: int, payload: bytes) -> None:
        sequence, fingerprint = self.sequence, fingerprint_of(seq, payload)
        self._may_have_restarted = False
        if seq < sequence.next:
            if sequence.has_same(seq, fingerprint) is False:
                self._restart()
                self._request_replay()
        elif seq > sequence.next and request.has_progress:
            # The engine drops replies that are read too slowly, and may still have them.
            self._request_replay()
        elif self.held is not None and seq >= self.held.seq:
            self._take_held("the replay buffer no longer had them")
        else:
            sequence.lose_until(seq, "the replay buffer no longer had them")
            request.has_progress = self._is_ahead = True
            try:
                batch = ReceivedBatch(seq, fingerprint, len(payload), read_batch(payload))
                sequence.take(batch, is_replayed=True)
            except Unreadable as error:
                self._skip_unreadable(error)
                sequence.lose_until(seq + 1, "they could not be read")

    def _end_replay(self, request: _ReplayRequest) -> None:
        if self.held is not None:
            self._take_held("the replay buffer no longer had them")
        elif self._may_have_restarted and not request.has_reply and self.sequence.next > 0:
            # A buffer always has the newest batch, so this run has not come as far as the last.
            self._restart()
            self._request_replay()
        else:
            self._close_replay()
            self._may_have_restarted, self.is_caught_up = False, True
            self.is_catching_up = False

    def _check_timers(self) -> None:
        request, now = self._request, monotonic()
        if request is None:
            if self.publisher.replay and self.sockets.is_connected and now >= self._probe_due:
                self._request_replay()
        elif now >= request.expires and request.has_progress:
            self._request_replay()
        elif now >= request.expires:
            self.unanswered += 1
            self.is_catching_up = False
            self._recording.warn(f"the replay socket {self.publisher.replay} does not answer")
            self._close_replay()
            if self.held is not None:
                self._take_held("its replay socket does not answer")

    def _request_replay(self) -> None:
        self._request = _ReplayRequest(max(0, self.sequence.next - 1), monotonic() + REPLAY_SECONDS)
        self.sockets.request_replay(self._request.from_seq)

    def _close_replay(self) -> None:
        self.sockets.close_replay()
        self._request = None
        # The subscription may reach the engine after the first request, so that one is repeated.
        if self._probe_due <= monotonic():
            wait = _PROBE_SECONDS if self._probe_due else _FIRST_PROBE_SECONDS
            self._probe_due = monotonic() + wait

    def _restart(self) -> None:
        self._close_replay()
        self.sequence.restart()
        self._last_live = self._unreadable_seq = None
        self._may_have_restarted = self._is_ahead = False

    def _count_repeat(self) -> None:
        self._recording.counts.read += 1
        self._recording.counts.already_had += 1

    def _skip_unreadable(self, error: Unreadable) -> None:
        self._recording.counts.not_understood += 1
        self._recording.warn(f"{self.sequence.engine}: {error}")
