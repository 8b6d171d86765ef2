"""Runs the command line: in this process for speed, or as a process of its own."""

import json
import re
import shlex
import sys
from pathlib import Path

from typer.testing import CliRunner

import fabriclog
from fabriclog.cli.main import app

COMMAND = [sys.executable, "-m", "fabriclog"]


def run(*args, stdin=None):
    """The result has exit_code, stdout and stderr. An unexpected exception fails the test."""
    return CliRunner().invoke(app, [str(arg) for arg in args], input=stdin, catch_exceptions=False)


class Cli:
    """The command line, bound to one home and perhaps one Kafka log."""

    def __init__(self, home, log=None):
        self.home = Path(home)
        self.where = ["--home", str(home), *(["--log", log] if log else [])]

    def run(self, *args, stdin=None):
        return run(*self.where, *args, stdin=stdin)

    def ok(self, *args, stdin=None):
        result = self.run(*args, stdin=stdin)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *args, stdin=None):
        return json.loads(self.ok(*args, "--format", "json", stdin=stdin))

    def sql(self, query, at="head"):
        return self.json("sql", query, "--at", at)

    def rows(self, query, at="head"):
        return [tuple(row.values()) for row in self.sql(query, at)]

    def value(self, query, at="head"):
        [(value,)] = self.rows(query, at)
        return value

    def follow(self, advice):
        """Run the one command that a message advises, and give its result."""
        [command] = set(re.findall("`fabriclog ([^`]+)`", advice))
        result = self.run(*shlex.split(command))
        assert result.exit_code == 0, result.output
        return result

    def append(self, *events):
        self.ok("append", stdin="".join(json.dumps(event) + "\n" for event in events))


def empty_home(folder):
    with fabriclog.open(folder, create=True) as recorder:
        recorder.project()
    return Cli(folder)
