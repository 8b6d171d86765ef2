"""Drives `replay -i` by its keys: inside this process, or in a real tmux."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest

import fabriclog
from fabriclog.cli.interactive.app import ReplayApp
from support.cli import COMMAND

needs_tmux = pytest.mark.skipif(
    not shutil.which("tmux") and not os.environ.get("CI"), reason="tmux is not installed"
)

_PATIENCE_SECONDS = 90


class Screen:
    """What a terminal shows. A subclass gives its `lines`."""

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def position(self):
        return re.match(r" (clock:\d+)", self.lines[0])[1]

    @property
    def chosen(self):
        """The line of the list that is pointed at."""
        [line] = [line for line in self.lines if line.startswith(">")]
        return line

    @property
    def event(self):
        """The id of the chosen event, as it is shown."""
        return re.search(r"(?m)^(\S+#\d+) [a-z._]+", self.text)[1]


class Piloted(Screen):
    """The app under Textual's pilot."""

    def __init__(self, pilot):
        self._pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        """Press keys without a pause, and then wait until the screen has all that it will show."""
        await self._pilot.press(*keys)
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not self.app.is_settled:
                await asyncio.sleep(0.01)

    async def enter(self, key, text):
        await self.press(key, *text, "enter")

    async def resize(self, width, height):
        await self._pilot.resize_terminal(width, height)

    @property
    def lines(self):
        canvas = self.app.query_one("Lines")
        return [canvas.render_line(y).text.rstrip() for y in range(canvas.size.height)]


def drive(home, script, *, around=None, only=None, start="start", end="head", size=(80, 24)):
    """Open the replay of a home, and run an async function on its `Piloted` screen."""

    async def run(app):
        async with app.run_test(size=size) as pilot:
            screen = Piloted(pilot)
            await screen.press()
            await script(screen)

    with (
        fabriclog.open(home) as recorder,
        recorder.at(end) as state,
        state.navigator(start, only) as navigator,
    ):
        app = ReplayApp(state, navigator, around)
        try:
            asyncio.run(run(app))
        finally:
            app.finish()


class Tmux(Screen):
    """One command in a tmux server of its own."""

    def __init__(self, socket):
        self._command = ["tmux", "-u", "-f", os.devnull, "-S", socket]

    def run(self, *arguments):
        command = [*self._command, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def press(self, *keys, until):
        """Type keys, and wait for a text to show."""
        if keys:
            self.run("send-keys", *keys)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while until not in (text := self.text) or "(reading)" in text:
            assert time.monotonic() < deadline, f"{until!r} never showed in\n{text}"
            time.sleep(0.05)

    @property
    def lines(self):
        return self.run("capture-pane", "-p").splitlines()

    @property
    def escapes(self):
        """The codes of every style on the screen."""
        found = re.findall(r"\x1b\[([0-9;]*)m", self.run("capture-pane", "-p", "-e"))
        return {int(code or 0) for codes in found for code in codes.split(";")}


@contextmanager
def in_tmux(*arguments, **environment):
    """Run fabriclog at 80 by 24. When it ends, the screen says `status N`."""
    settings = [f"{name}={value}" for name, value in environment.items()]
    command = shlex.join(["env", "-u", "NO_COLOR", *settings, *COMMAND, *map(str, arguments)])
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="tmux-") as folder:
        tmux = Tmux(f"{folder}/socket")
        script = f"{command}; echo status $?; read line"
        tmux.run("new-session", "-d", "-x", 80, "-y", 24, "sh", "-c", script)
        try:
            yield tmux
        finally:
            tmux.run("kill-server")
