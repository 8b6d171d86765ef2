"""Where a log ends in recorded time."""

from collections.abc import Collection
from datetime import datetime

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.epoch_times import FEW_EVENTS, EpochTimes, epoch_times, latecomers
from fabriclog.replay.cuts.wrong_times import wrong_times_at_edges
from fabriclog.schemas.times import to_naive_utc

# More than sound clocks differ by, a collector lags, or a command takes to append.
_SLACK_MICROS = 10 * 60 * 1_000_000
_STRAY_MICROS = 7 * 86_400 * 1_000_000

_Ends = dict[EpochTimes, int]


def last_recorded_time(snapshot: Snapshot) -> datetime | None:
    """The last time at which the cluster was watched, in UTC with no zone. None if there is none.

    Notes, checkpoints, voids and inventories that were added afterwards do not count. Nor do times
    that are not believed, or a live source whose clock runs steadily ahead of the others.
    """
    epochs = epoch_times(snapshot, wrong=wrong_times_at_edges(snapshot))
    ends = {one: end for one in epochs if (end := _watched_until(one)) is not None}
    if not ends:
        # They are all that this log has. An inventory with no time is imported at time 0.
        notes = {one: one.last_note for one in epochs if one.last_note is not None}
        ends = notes or {one: one.last_declaration for one in epochs if one.last_declaration}
    while ends:
        leaders = _leaders(ends)
        others = {one: end for one, end in ends.items() if one not in leaders}
        if not _are_doubted(snapshot, leaders, others):
            return to_naive_utc(max(leaders.values()))
        ends = others
    return None


def _watched_until(epoch: EpochTimes) -> int | None:
    """The time of its last news, or of its last sign of life if it wrote as things happened."""
    if _is_watcher(epoch) or (epoch.last_news is not None and not _is_backdated(epoch)):
        times = (epoch.last_news, epoch.last_note, epoch.last_reading)
        return max(time for time in times if time is not None)
    return epoch.last_news


def _is_watcher(epoch: EpochTimes) -> bool:
    """Whether it stayed running, as a collector does and a command that appends does not."""
    return (epoch.last_reading or 0) - (epoch.first_reading or 0) > _SLACK_MICROS


def _is_backdated(epoch: EpochTimes) -> bool:
    """Whether all its news was old when it began to write."""
    if epoch.began is None or epoch.last_news is None:
        return False
    return epoch.last_news < epoch.began - _SLACK_MICROS


def _leaders(ends: _Ends) -> _Ends:
    """The epochs that end last, down to the first wide gap."""
    leaders: _Ends = {}
    earliest = max(ends.values())
    for epoch, end in sorted(ends.items(), key=lambda item: -item[1]):
        if end < earliest - _SLACK_MICROS:
            break
        leaders[epoch] = earliest = end
    return leaders


def _are_doubted(snapshot: Snapshot, leaders: _Ends, others: _Ends) -> bool:
    if not others or any(one.inferred for one in leaders):
        return False
    return _is_stray(leaders, others) or _are_outvoted(snapshot, leaders, others)


def _is_stray(leaders: _Ends, others: _Ends) -> bool:
    """Whether they are a few events of one source, far beyond a log that has more to say."""
    sources, events = _weight(leaders)
    if sources > 1 or events > FEW_EVENTS or events >= _weight(others)[1]:
        return False
    end = max(others.values())
    start = min((one.first_news for one in others if one.first_news is not None), default=end)
    is_far = min(leaders.values()) - end > max(_STRAY_MICROS, end - start)
    return is_far and not any(map(_is_watcher, leaders))


def _are_outvoted(snapshot: Snapshot, leaders: _Ends, others: _Ends) -> bool:
    """Whether more sources wrote on, with earlier times, after the leaders had passed those."""
    late = latecomers([*leaders, *others])
    voters = [
        one
        for one in others
        if not one.inferred and one not in late and (_is_watcher(one) or not _is_backdated(one))
    ]
    if _weight(voters) <= _weight(leaders):
        return False
    names = {(one.source, one.epoch) for one in leaders}
    passed = min(
        one.clock_after
        for one in epoch_times(snapshot, max(others.values()) + _SLACK_MICROS)
        if (one.source, one.epoch) in names and one.clock_after is not None
    )
    return _weight([one for one in voters if one.last_clock > passed]) > _weight(leaders)


def _weight(epochs: Collection[EpochTimes]) -> tuple[int, int]:
    """How much the word of some epochs counts.

    A source has one vote. In a tie, those with more to say are believed.
    """
    return len({one.source for one in epochs}), sum(one.events for one in epochs)
