"""What a failure cost a job. `incident`, `incidents` and `report` all take their figures from here.

    save or start ... redone ... cause ... undetected ... release ... restart ... next grant

Each stretch is between recorded times, and is multiplied by the GPUs that stopped.
"""

from functools import cached_property
from typing import NamedTuple

from fabriclog.replay.cluster.jobs import Ending
from fabriclog.replay.cluster.saves import Save
from fabriclog.replay.phrases import distinct, duration
from fabriclog.replay.postmortem.answers import JobLoss
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.schemas.times import DAY, HOUR, SECOND, to_naive_utc

USUAL_SAVE_INTERVAL = HOUR
RECORDED_TIMES = "durations are between recorded times, and include the skew of their sources"
_UNTIMED = "some events have no time, and what they would add is left out"
_DISBELIEVED = "some times are not believed, and what they would add is left out"
_NOT_BACK = "a job that has not started again within a day is counted up to its release"
_OWN_WAIT = "unless hardware failed, a restart counts up to an hour, or as long as the attempt ran"
_REPLICA = "a replica that fails while the others work on redoes nothing"


class Stretches(NamedTuple):
    """The three parts of a loss in microseconds, and what they assume."""

    redone: int | None = None
    undetected: int | None = None
    restart: int | None = None
    assumptions: tuple[str, ...] = ()


class Loss:
    """One job's loss by one cause. A job that has not failed has no figures, only its saves."""

    def __init__(
        self,
        index: SuspectIndex,
        diagnosis: Diagnosis,
        cause: Suspect | None,
        save_interval: int = USUAL_SAVE_INTERVAL,
    ) -> None:
        self._index, self._diagnosis, self._cause = index, diagnosis, cause
        self._problem = problem = diagnosis.problem
        jobs, self.ending = index.cluster.jobs, problem.ending
        self.job = jobs.get(problem.job or "")
        saves = index.cluster.saves
        self._run = jobs.of_run(self.job.run) if saves.all else []
        of_run = (save for job in self._run for save in saves.of(job))
        self._saves = sorted(
            (save for save in of_run if save.first.event.clock < problem.high),
            key=lambda save: save.first.event.clock,
        )
        self.safe_save = self._last_safe_save()
        self.stretches = self._measure(self.ending, save_interval) if self.ending else Stretches()

    @property
    def gpu_milli(self) -> int:
        if self.ending:
            return self.ending.gpu_milli
        held = self._index.cluster.jobs.holdings(self.job.job)
        high = self._problem.high
        return sum(each.gpu_milli for each in held if each.from_clock <= high <= each.to_clock)

    @property
    def gpu_hours(self) -> float:
        return sum(self._in_gpu_hours(part) or 0 for part in self.stretches[:3])

    @cached_property
    def wrong_times(self) -> list[str]:
        """The events whose times it would be measured by, were they believed."""
        wrong, ending = self._index.cluster.wrong_times, self.ending
        if ending is None or not wrong.events:
            return []
        restart = self._grants(ending.restart_job or "", ending.restart_clock)
        if self.safe_save and self._has_saved_during(ending):
            return wrong.among((*ending.releases, *restart, self.safe_save.last.event.id))
        start = self._grants(ending.job, ending.from_clock)
        return wrong.among((*ending.releases, *restart, *start))

    def answer(self) -> JobLoss:
        safe, ending, job = self.safe_save, self.ending, self.job
        unsafe = self._saves[self._saves.index(safe) + 1 :] if safe else self._saves
        redone, undetected, restart = map(self._in_gpu_hours, self.stretches[:3])
        step = self._last_step(safe) if safe else None
        is_continued = ending is not None and self.stretches.restart is not None
        return JobLoss(
            job=job.job,
            gpu_milli=self.gpu_milli,
            last_safe_save=safe.name if safe else None,
            last_safe_step=safe.step if safe else None,
            steps_since=step - safe.step if safe and step is not None else None,
            unsafe_saves=distinct(save.name for save in unsafe),
            redone_gpu_hours=redone,
            undetected_gpu_hours=undetected,
            restart_gpu_hours=restart,
            name=job.name,
            user=job.user,
            tenant=job.tenant,
            attempt=ending.attempt if ending else None,
            event=ending.event if ending else None,
            time=to_naive_utc(ending.time) if ending and ending.time is not None else None,
            continued_by=ending.restart_job if ending and is_continued else None,
        )

    def _last_safe_save(self) -> Save | None:
        """The last whole save. One that was written after silent corruption began may hold it."""
        cause, until = self._cause, self._problem.high
        if cause and cause.began < cause.clock:
            until = min(until, cause.began)
        whole = (s for s in reversed(self._saves) if s.is_whole and s.last.event.clock <= until)
        return next(whole, None)

    def _measure(self, ending: Ending, save_interval: int) -> Stretches:
        start, released = ending.from_time, ending.to_time
        untimed = _DISBELIEVED if self.wrong_times else _UNTIMED
        if released is None or ending.time is None:
            return Stretches(assumptions=(untimed,))
        assumptions = []
        stopped = ending.time
        if self._cause and (struck := self._diagnosis.stopped_at) is not None:
            stopped = min(max(struck, start or struck), stopped)
        saved = self.safe_save.last.time if self.safe_save else None
        if saved is not None and stopped < saved <= ending.time:
            stopped = saved
        redone = None
        if not ending.is_whole and not self._diagnosis.waited_for_peers:
            redone = 0
            assumptions.append(_REPLICA)
        elif (saved if self._has_saved_during(ending) else start) is None:
            assumptions.append(untimed)
        else:
            redone = max(stopped - max(start or 0, saved or 0), 0)
            if not self._saves:
                redone = min(redone, save_interval // 2)
                assumptions.append(
                    "a failed job that recorded no saves is assumed to redo up to "
                    + duration(save_interval / 2 / SECOND)
                )
        restart = None
        if ending.restart_time is not None and ending.restart_time - released <= DAY:
            released = max(min(released, ending.restart_time), ending.time)
            restart = max(ending.restart_time - released, 0)
            # Its owner may take a day to mend a bug, and meanwhile others have the GPUs.
            longest = min(HOUR, ending.time - (start or 0))
            if restart > longest and self._diagnosis.verdict != "hardware":
                restart = max(longest, 0)
                assumptions.append(_OWN_WAIT)
        elif ending.restart_clock is not None and ending.restart_time is None:
            assumptions.append(untimed)
        else:
            assumptions.append(_NOT_BACK)
        return Stretches(redone, max(released - stopped, 0), restart, tuple(assumptions))

    def _grants(self, job: str, clock: int | None) -> list[str]:
        held = self._index.cluster.jobs.holdings(job)
        return [each.from_event for each in held if each.from_clock == clock]

    def _has_saved_during(self, ending: Ending) -> bool:
        return self.safe_save is not None and self.safe_save.last.event.clock > ending.from_clock

    def _last_step(self, safe: Save) -> int | None:
        low, high = safe.first.event.clock, self._problem.high
        marks = (mark for job in self._run for mark in self._index.cluster.jobs.progress(job))
        return max(
            (m.step for m in marks if low <= m.clock <= high and m.step is not None), default=None
        )

    def _in_gpu_hours(self, micros: int | None) -> float | None:
        return None if micros is None else self.gpu_milli / 1000 * micros / HOUR
