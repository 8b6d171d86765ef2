"""Bugs that the simulation must catch. Each shows only under one kind of trouble."""

from contextlib import suppress
from unittest import mock

import numpy as np

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.projections.folds.folds import Refolder
from fabriclog.projections.intake import runs
from fabriclog.projections.pipeline.run import ProjectionRun
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import StoreDamaged


def _commit_before_the_fold():
    """Needs a crash."""
    take = ProjectionRun._take

    def take_and_commit(run, intake, chunk):
        take(run, intake, chunk)
        Home(run._store.folder.parents[1]).commit(run._store.manifest)

    return mock.patch.object(ProjectionRun, "_take", take_and_commit)


def _forget_stored_ids():
    """Needs a copy that comes in a later increment."""
    is_covered = runs._is_covered

    def within_the_increment(epoch, first, last, is_run):
        return is_covered(epoch, first, last, np.zeros_like(is_run)) & ~is_run

    return mock.patch.object(runs, "_is_covered", within_the_increment)


def _never_wind_back():
    """Needs an event that comes after a later one was folded."""
    effective = Refolder._effective

    def without_old_events(refolder, topic, **bounds):
        events = effective(refolder, topic, **bounds)
        return f"(FROM {events} LIMIT 0)" if bounds.get("before_row") else events

    return mock.patch.object(Refolder, "_effective", without_old_events)


def _trust_the_offset():
    """Needs a restored log that has grown past the reader again."""
    return mock.patch.object(EmbeddedLog, "marks", lambda log, offsets: {})


def _take_a_damaged_store_for_empty():
    """Needs a damaged manifest after the log has dropped events."""
    rescue = ProjectionRun.rescue

    def only_if_the_manifest_is_intact(run, old):
        with suppress(StoreDamaged):
            Home(run._store.folder.parents[1]).newest().close()
            rescue(run, old)

    return mock.patch.object(ProjectionRun, "rescue", only_if_the_manifest_is_intact)


BUGS = {
    "trust-the-offset": _trust_the_offset,
    "take-a-damaged-store-for-empty": _take_a_damaged_store_for_empty,
    "commit-before-the-fold": _commit_before_the_fold,
    "forget-stored-ids": _forget_stored_ids,
    "never-wind-back": _never_wind_back,
}
