"""Bugs that the simulation must catch. Each shows only under one kind of trouble."""

from unittest import mock

import numpy as np

from fabriclog.projections.folds import shard as fold_shard
from fabriclog.projections.intake import runs
from fabriclog.projections.pipeline.run import ProjectionRun
from fabriclog.projections.store.home import Home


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
    old_steps = fold_shard._old_steps
    return mock.patch.object(fold_shard, "_old_steps", lambda *a: f"({old_steps(*a)} LIMIT 0)")


BUGS = {
    "commit-before-the-fold": _commit_before_the_fold,
    "forget-stored-ids": _forget_stored_ids,
    "never-wind-back": _never_wind_back,
}
