"""A cursor on a replay, which steps, jumps, filters and remembers where it was."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.coverage import Coverage, is_alike_at_every_clock
from fabriclog.replay.cuts.positions import Position
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.navigation.leads import Lead, cause_leads, incident_leads, steps_named
from fabriclog.replay.navigation.standing import Drift, Standing, Standings
from fabriclog.replay.navigation.track import Nearby, Reader, Track
from fabriclog.replay.phrases import some
from fabriclog.replay.postmortem.history import faults_met
from fabriclog.replay.postmortem.incidents import incident
from fabriclog.replay.steps import AFTER_ALL, BEFORE_ALL, EventFilter, Place, Step, place_of
from fabriclog.replay.subjects import identify
from fabriclog.replay.window import last_clock, window_of
from fabriclog.schemas.errors import InvalidInput

Landmark = Literal["fault", "grant"]

_LANDMARK_TYPES: dict[Landmark, str] = {"fault": "fault.raised", "grant": "allocation.granted"}


class Point(NamedTuple):
    """A chosen event, and the clock at which the state is shown."""

    step: Step
    clock: int
    """The event's own, unless a position was asked for that lies after it."""

    @classmethod
    def at(cls, step: Step) -> Self:
        return cls(step, step.event["clock"])

    @property
    def position(self) -> str:
        return f"clock:{self.clock}"


@dataclass(frozen=True)
class Stop:
    """All that there is to show where a navigator stands."""

    point: Point
    nearby: Nearby | None
    """None while the events around it are being read."""

    standing: Standing
    coverage: Coverage | None
    """None where it takes a question of its own: `State.at(position).coverage`."""

    only: EventFilter
    mark: Point | None
    drift: Drift | None
    """From the mark to here."""


class Navigator:
    """Moves through the events from a position to a cut. It starts at the last.

    A move that leads nowhere raises `InvalidInput`, which says why, and changes nothing. Use it on
    the same thread as its `State`, and close it before that.
    """

    def __init__(
        self, context: Context, start: str, only: EventFilter, config: Config = None
    ) -> None:
        only.chosen_types()
        self._context, self._config = context, config
        self._trail: list[Point] = []
        self._mark: Point | None = None
        with ExitStack() as closing:
            self._window = window_of(context, start)
            before = closing.enter_context(context.at(start))
            self._reader = Reader(before.snapshot, context.snapshot)
            closing.callback(self._reader.close)
            self._set_filter(only, self._track(only))
            if (last := self._events.away(AFTER_ALL, -1)) is None:
                raise InvalidInput(self._why_empty(start))
            self.point = Point.at(last)
            self._history = context.cluster.history
            self._standings = Standings(context.head, self._history)
            self._coverage = None
            if is_alike_at_every_clock(context.head):
                with context.at("head") as head:
                    self._coverage = head.coverage
            self._closing = closing.pop_all()

    def stop(self, reach: int = 20) -> Stop:
        """Where it stands, with up to `reach` events on each side. It waits for no query."""
        point, mark = self.point, self._mark
        nearby = self._events.nearby(self._place, reach)
        for track in self._landmarks.values():
            track.nearby(self._place, 1)
        standing = self._standings.at(point.clock, point.step)
        drift = self._standings.drift(mark.clock, point.clock) if mark else None
        return Stop(point, nearby, standing, self._coverage, self._only, mark, drift)

    def when_read(self, call: Callable[[], object]) -> None:
        """Have a function called, on another thread, each time that more events have been read."""
        self._reader.on_read = call

    def label(self, resource: str, clock: int) -> str:
        """A resource as people know it: a GPU by its host and slot. Any thread may ask."""
        topology = self._history.at(clock)
        return topology.label(topology.resolve(resource))

    def move(self, count: int) -> None:
        """Go on by some events, or back if negative, as far as there are any."""
        self.point = Point.at(self._beside(self._events, count, "event"))

    def to_next(self, landmark: Landmark, *, backwards: bool = False) -> None:
        """Go to the next fault or grant that concerns the filter's name and sources."""
        track = self._landmarks[landmark]
        self.point = Point.at(self._beside(track, -1 if backwards else 1, landmark))

    def to_next_incident(self, *, backwards: bool = False) -> Lead:
        """Go to the event with which the next incident began, whatever the filter."""
        here = self._place
        earlier = [lead for lead in self.incidents if place_of(lead.step) < here]
        later = [lead for lead in self.incidents if place_of(lead.step) > here]
        if not (leads := earlier[::-1] if backwards else later):
            side = "earlier " if backwards else "later "
            raise InvalidInput(f"there is no {side if self.incidents else ''}incident")
        self.point = Point.at(leads[0].step)
        return leads[0]

    def to_main_incident(self) -> Lead | None:
        """Go to the incident that `incident` opens. None if there is none, or the filter hides it."""
        first = incident(self._context, None, self._config).event
        leads = [lead for lead in self.incidents if lead.step.id == first] or self.incidents[-1:]
        if not leads:
            return None
        self.point = Point.at(leads[0].step)
        self._enter_filter()
        return leads[0] if self.point.step.id == leads[0].step.id else None

    def to_end(self, *, backwards: bool = False) -> None:
        """Go to the last event, or the first."""
        step = self._events.away(BEFORE_ALL, 1) if backwards else self._events.away(AFTER_ALL, -1)
        self.jump(step or self.point.step)

    def go_to(self, text: str) -> Position:
        """Go to an event by its id, or else to a position's clock and the last event by then."""
        with self._context.at(text) as there:
            position, clock = there.position, min(last_clock(there), self._window.end)
        form, _, rest = text.strip().partition(":")
        if "#" in text and form.lower() != "checkpoint":
            event = self._context.find(rest if form.lower() == "past" else text.strip()).id
            self.jump(steps_named(self._context, [event])[event])
        elif step := self._events.away(Place(clock + 1, "", 0, 0), -1):
            self._leave_for(Point(step, clock))
        else:
            self.to_end(backwards=True)
        return position

    def to_cause(self) -> Lead:
        """Go to the best of `causes`."""
        if (lead := next(cause_leads(self._context, self.point.step, self._config), None)) is None:
            raise InvalidInput(self._why_no_cause())
        self.jump(lead.step)
        return lead

    def causes(self) -> list[Lead]:
        """The events that the chosen one cites, and the root causes that `why` gives it."""
        if not (leads := list(cause_leads(self._context, self.point.step, self._config))):
            raise InvalidInput(self._why_no_cause())
        return leads

    @cached_property
    def incidents(self) -> list[Lead]:
        """The first event of each incident, in replay order."""
        return incident_leads(self._context, self._window.start, self._config)

    def jump(self, step: Step) -> None:
        """Go to an event, so that `back` returns."""
        self._leave_for(Point.at(step))

    def back(self) -> None:
        """Return to where the last jump began."""
        if not self._trail:
            raise InvalidInput("there is no jump to go back from")
        self.point = self._trail.pop()

    def search(self, name: str | None) -> None:
        """Show only the events about a name, or with None all again, and go to the nearest.

        A job or an allocation also has the faults that its `history` lists.
        """
        if name == self._only.about:
            return
        only = replace(self._only, about=name)
        events = self._track(only)
        if name is not None and not self._has_any(events):
            only = replace(only, about=self._meant_by(name))
            events = self._track(only)
            if only.about == name or not self._has_any(events):
                raise InvalidInput(f"no event of this replay is about {name!r}")
        self._set_filter(only, events)
        if name is not None:
            self._enter_filter()

    def set_mark(self) -> None:
        """Mark this point to compare with. At the mark itself, remove it."""
        self._mark = None if self._mark == self.point else self.point

    @property
    def mark(self) -> Point:
        if self._mark is None:
            raise InvalidInput("no point is marked")
        return self._mark

    def to_mark(self) -> None:
        self._leave_for(self.mark)

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _place(self) -> Place:
        return place_of(self.point.step)

    def _leave_for(self, point: Point) -> None:
        if point != self.point:
            self._trail.append(self.point)
            self.point = point

    def _beside(self, track: Track, count: int, noun: str) -> Step:
        if (step := track.away(self._place, count)) is None:
            about = f" about {self._only.about}" if self._only.about else ""
            raise InvalidInput(f"there is no {'later' if count > 0 else 'earlier'} {noun}{about}")
        return step

    def _track(self, only: EventFilter) -> Track:
        """The events that pass a filter. No fault names the job that it hit, so those are added."""
        context, name = self._context, only.about
        met = context.once(("faults met", name), lambda: faults_met(context, name) if name else [])
        ends = (event for fault in met for event in (fault.event, fault.to_event) if event)
        return Track(self._reader, only, set(ends))

    def _set_filter(self, only: EventFilter, events: Track) -> None:
        self._only, self._events = only, events
        self._landmarks = {
            name: self._track(replace(only, types=[kind])) for name, kind in _LANDMARK_TYPES.items()
        }

    def _has_any(self, events: Track) -> bool:
        return self._nearest(events) is not None

    def _nearest(self, events: Track) -> Step | None:
        """The chosen event if it is on the track, else the next that is, else the last."""
        just_before = self._place._replace(seq=self._place.seq - 1)
        return events.away(just_before, 1) or events.away(self._place, -1)

    def _enter_filter(self) -> None:
        if (step := self._nearest(self._events)) and step.id != self.point.step.id:
            self.jump(step)

    def _meant_by(self, name: str) -> str:
        """The name under which events know something. A job's name stands for the job of the moment."""
        subject = identify(
            self._context, name, ("job", "allocation", "fault", "resource", "job name")
        )
        if subject.kind == "job name":
            jobs = self._context.cluster.jobs
            named = [each.job for each in jobs.named(name)]
            begun = [job for job in named if jobs.holdings(job)[0].from_clock <= self.point.clock]
            return begun[-1] if begun else named[0]
        return subject.name

    def _why_empty(self, start: str) -> str:
        if not self._context.head.rows("FROM store.runs LIMIT 1"):
            return "the log has no events yet: `fabriclog import` or `fabriclog demo` adds some"
        about = f" about {self._only.about!r}" if self._only.about else ""
        chosen = " of those types and sources" if self._only.types or self._only.sources else ""
        return f"no event{chosen}{about} lies between {start} and {self._context.position}"

    def _why_no_cause(self) -> str:
        if cited := self.point.step.event.get("causes"):
            return f"it cites {some(cited)}, which this replay lacks"
        return "it cites no event, and nothing on record led to it"
