"""Runs the command line, as `python -m fabriclog`."""

from fabriclog.cli.main import run

run()
