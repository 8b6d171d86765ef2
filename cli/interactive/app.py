"""Passes keys to a navigator, and draws where it stands.

Moves run in order on one thread and questions on another, so the screen never waits for a query.
"""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import TypeVar

from textual import events
from textual.app import App, ComposeResult

from fabriclog import FabriclogError, InvalidInput, State
from fabriclog.cli.interactive import keys, words
from fabriclog.cli.interactive.lines import DIM, PLAIN, YELLOW, Line, Lines, line, wrapped
from fabriclog.cli.interactive.overlays import Menu, Page, Prompt
from fabriclog.cli.interactive.panes import stop_lines
from fabriclog.cli.interactive.questions import Question, Questions
from fabriclog.cli.options import zoned
from fabriclog.replay.cuts.coverage import Coverage
from fabriclog.replay.cuts.lookup import id_shortener
from fabriclog.replay.navigation.leads import Lead
from fabriclog.replay.navigation.navigator import Landmark, Navigator, Stop
from fabriclog.replay.steps import place_of

Result = TypeVar("Result")

_REACH_EVENTS = 100
_PATIENCE_SECONDS = 0.2
_BARE_TIME = re.compile(r"(-|[0-9]+[:-])[^#]*")


class ReplayApp(App[None], inherit_bindings=False):
    """The screen of `replay -i`. Call `finish` once it has run."""

    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        state: State,
        navigator: Navigator,
        around: str | None = None,
        config: Path | None = None,
    ) -> None:
        super().__init__(ansi_color=True)
        self._state, self._navigator = state, navigator
        self._names = words.Names(id_shortener(state.head), navigator.label)
        self._questions = Questions(state, navigator, self._names, config)
        self._mover = ThreadPoolExecutor(1, "fabriclog-moves")
        self._asker = ThreadPoolExecutor(1, "fabriclog-questions")
        self._waiting: set[object] = set()
        self._overlay: Page | Prompt | None = None
        self._canvas = Lines(self.screen_lines)
        self._coverages: dict[str, Coverage] = {}
        self._is_assessing = False
        # Before the screen opens, so that a mistyped position is an error like any other.
        self._notice, self._notice_style = self._go_to(around) if around else self._open(), PLAIN
        self.stop = navigator.stop(_REACH_EVENTS)

    @property
    def is_settled(self) -> bool:
        """Whether the screen has all that it will show until the next key."""
        return not self._waiting and self.stop.nearby is not None

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._navigator.when_read(partial(self.call_later, self._look))
        self._look()

    def finish(self) -> None:
        """Let the moves that were typed end, and drop the questions that have not begun."""
        self._navigator.when_read(lambda: None)
        self._mover.shutdown()
        self._asker.shutdown(cancel_futures=True)

    def screen_lines(self, width: int, height: int) -> list[Line]:
        if isinstance(self._overlay, Page):
            return self._overlay.lines(width, height)
        # A refusal is shown whole, in place of the hints if need be.
        pieces = wrapped(self._notice, width, 3 if self._notice_style is YELLOW else 1)
        foot = [line(piece, width, self._notice_style) for piece in pieces]
        foot += [line(keys.HINTS, width, DIM)] * (len(foot) == 1)
        if self._overlay:
            foot = self._overlay.lines(width)
        coverage = self.stop.coverage or self._coverages.get(self.stop.point.position)
        return [*stop_lines(self.stop, coverage, self._names, width, height - len(foot)), *foot]

    def on_key(self, event: events.Key) -> None:
        key = event.character if event.is_printable and event.key != "space" else event.key
        overlay = self._overlay
        if key == "ctrl+c":
            self.exit()
        elif key == "ctrl+z":
            self.action_suspend_process()
        elif isinstance(overlay, Prompt) and event.is_printable:
            overlay.type(event.character or "")
        elif overlay:
            self._overlay = overlay if overlay.press(key or "") else None
        elif key in keys.ACTIONS:
            name, *arguments = keys.ACTIONS[key]
            getattr(self, f"_press_{name}")(*arguments)
        # A move draws when it is done.
        if overlay or self._overlay:
            self._canvas.redraw()

    def on_paste(self, event: events.Paste) -> None:
        if isinstance(self._overlay, Prompt):
            self._overlay.type(event.text.strip())
            self._canvas.redraw()

    # What the keys of keys.py do.

    def _press_move(self, count: int) -> None:
        self._move(partial(self._navigator.move, count))

    def _press_turn(self, direction: int) -> None:
        self._press_move(direction * max(self.size.height // 3, 1))

    def _press_end(self, backwards: bool) -> None:
        self._move(partial(self._navigator.to_end, backwards=backwards))

    def _press_landmark(self, landmark: Landmark, backwards: bool) -> None:
        self._move(partial(self._navigator.to_next, landmark, backwards=backwards))

    def _press_incident(self, backwards: bool) -> None:
        self._move(lambda: self._counted(self._navigator.to_next_incident(backwards=backwards)))

    def _press_incidents(self) -> None:
        def last_begun(leads: list[Lead]) -> int:
            here = place_of(self.stop.point.step)
            return max(sum(place_of(lead.step) <= here for lead in leads) - 1, 0)

        self._offer("Incidents", lambda: self._navigator.incidents, words.incident_row, last_begun)

    def _press_cause(self) -> None:
        self._move(lambda: f"{self._navigator.to_cause().summary}; b goes back")

    def _press_causes(self) -> None:
        def describe(lead: Lead) -> str:
            return f"{lead.summary.partition(':')[0]:<8} {self._names.brief(lead.step)}"

        self._offer("Causes", self._navigator.causes, describe)

    def _press_back(self) -> None:
        self._move(self._navigator.back)

    def _press_go(self) -> None:
        def go(text: str) -> None:
            position = f"time:{text}" if _BARE_TIME.fullmatch(text) else text
            if position:
                self._move(lambda: self._go_to(zoned(position) or ""))

        hint = "03:14, 2026-03-12T03:14Z, -12h, an event id, clock:N or checkpoint:NAME"
        self._overlay = Prompt("Go to: ", hint, go)

    def _press_search(self) -> None:
        def search(text: str) -> None:
            self._move(partial(self._navigator.search, text or None))

        hint = "a host or other resource, a job, a tenant, a fault or a request"
        self._overlay = Prompt("Show only: ", hint, search)

    def _press_show_all(self) -> None:
        self._move(partial(self._navigator.search, None))

    def _press_mark(self) -> None:
        self._move(self._navigator.set_mark)

    def _press_to_mark(self) -> None:
        self._move(self._navigator.to_mark)

    def _press_ask(self, name: str) -> None:
        self._overlay = page = Page(name)

        def ask(question: Question) -> None:
            page.title = question.title
            # A page that was closed meanwhile needs no answer.
            self._begin(
                self._asker, lambda: question.printed() if self._overlay is page else [], show, page
            )

        def show(texts: list[str]) -> None:
            page.texts = texts

        self._begin(self._mover, getattr(self._questions, name), ask, page)

    def _press_help(self) -> None:
        self._overlay = page = Page("Keys")
        page.texts = keys.HELP

    def _press_leave(self) -> None:
        self.exit()

    # These run on the mover's thread, once the screen is open.

    def _open(self) -> str:
        lead = self._navigator.to_main_incident()
        if lead:
            return self._counted(lead)
        return "" if self._navigator.incidents else "there is no incident: this is the last event"

    def _go_to(self, position: str) -> str:
        return words.arrival(self._navigator.go_to(position), self._navigator.point)

    def _counted(self, lead: Lead) -> str:
        leads = self._navigator.incidents
        return f"incident {leads.index(lead) + 1:,} of {len(leads):,}: {words.incident_line(lead)}"

    # Work on the other threads, and its results.

    def _move(self, move: Callable[[], str | None]) -> None:
        """Make a move, which may return a notice, and show where it led."""

        def arrive(result: tuple[str | None, Stop]) -> None:
            self._notice, self._notice_style = result[0] or "", PLAIN
            self._show(result[1])

        future = self._begin(
            self._mover, lambda: (move(), self._navigator.stop(_REACH_EVENTS)), arrive
        )
        self.set_timer(_PATIENCE_SECONDS, partial(self._say_working, future))

    def _look(self) -> None:
        self._begin(self._mover, partial(self._navigator.stop, _REACH_EVENTS), self._show)

    def _show(self, stop: Stop) -> None:
        self.stop = stop
        self._assess()

    def _assess(self) -> None:
        """Find the coverage where the navigator does not know it: for the latest stop only."""
        position = self.stop.point.position
        if self.stop.coverage or position in self._coverages or self._is_assessing:
            return

        def assess() -> Coverage:
            with self._state.at(position) as there:
                return there.coverage

        def keep(coverage: Coverage) -> None:
            self._coverages[position], self._is_assessing = coverage, False
            self._assess()

        self._is_assessing = True
        self._begin(self._asker, assess, keep)

    def _offer(
        self,
        title: str,
        find: Callable[[], list[Lead]],
        describe: Callable[[Lead], str],
        first: Callable[[list[Lead]], int] = lambda leads: 0,
    ) -> None:
        self._overlay = menu = Menu(title)

        def offer(leads: list[Lead]) -> None:
            if not leads:
                raise InvalidInput(f"there are no {title.lower()}")
            menu.offer(
                [f"{words.moment(lead.step)[5:]}  {describe(lead)}" for lead in leads],
                first(leads),
                lambda row: self._move(partial(self._navigator.jump, leads[row].step)),
            )

        self._begin(self._mover, find, offer, menu)

    def _begin(
        self,
        thread: ThreadPoolExecutor,
        work: Callable[[], Result],
        then: Callable[[Result], None],
        page: Page | None = None,
    ) -> Future[Result]:
        """Do some work on a thread, and `then` on this one. A refusal closes its page, and is shown."""

        def conclude() -> None:
            try:
                then(future.result())
            except FabriclogError as error:
                self._notice, self._notice_style = f"! {error}", YELLOW
                if self._overlay is page:
                    self._overlay = None
            self._waiting.discard(future)
            self._canvas.redraw()

        # The context has the zone of --tz.
        future = thread.submit(copy_context().run, work)
        self._waiting.add(future)
        future.add_done_callback(lambda _: self.call_later(conclude))
        return future

    def _say_working(self, future: Future[Result]) -> None:
        if future in self._waiting:
            self._notice, self._notice_style = "working...", DIM
            self._canvas.redraw()
