"""Simulates the whole pipeline under faults, one seed after another. `make soak` runs it."""

import argparse
import logging
import os
import secrets
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from unittest import mock

import fabriclog
from support.crashes import Crasher
from support.disasters import Disasters
from support.pipeline import Pipeline
from support.planted_bugs import BUGS
from support.retention import Retention

LIVES = {"pipeline": Pipeline, "disasters": Disasters, "retention": Retention}


class _Fail(logging.Handler):
    """The projector mends a damaged store with a warning, which would hide a bad commit."""

    def emit(self, record):
        raise AssertionError(f"it warned: {record.getMessage()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="start no seed after this")
    parser.add_argument("--seed", type=int, help="the first one (default: random)")
    parser.add_argument("--seeds", type=int, help="run this many, however long they take")
    parser.add_argument("--plant", choices=BUGS, help="a bug, to see it caught")
    parser.add_argument("--life", choices=LIVES, help="simulate only this one")
    options = parser.parse_args()

    os.environ.pop("FABRICLOG_LOG", None)
    os.environ["FABRICLOG_GRACE_SECONDS"] = "0"
    logging.getLogger("fabriclog").addHandler(_Fail(logging.WARNING))
    first = secrets.randbelow(10**9) if options.seed is None else options.seed
    crasher, happened, deadline = Crasher(), Counter(), time.monotonic() + options.seconds
    for seed in count(first):
        try:
            for life in [LIVES[options.life]] if options.life else LIVES.values():
                happened += _simulate(life, seed, crasher, options.plant)
        except Exception:
            traceback.print_exc()
            sys.exit(f"seed {seed} failed. To repeat it: make soak SEED={seed} SECONDS=0")
        if seed - first + 1 >= options.seeds if options.seeds else time.monotonic() >= deadline:
            break
    print(f"seeds {first} to {seed} passed")
    for what, times in sorted(happened.items()):
        print(f"{times:8,}  {what}")


def _simulate(life, seed, crasher, bug):
    with (
        tempfile.TemporaryDirectory(prefix="fabriclog-soak-") as folder,
        fabriclog.open(Path(folder).resolve(), create=True) as recorder,
    ):
        if bug:
            BUGS[bug]().start()
        try:
            simulation = life(seed, recorder, crasher)
            simulation.run()
        finally:
            mock.patch.stopall()
    return simulation.happened


if __name__ == "__main__":
    main()
