"""Runs the projector as a service, which follows the log. See docs/services.md."""

from fabriclog.operations.service.follower import Follower

__all__ = ["Follower"]
