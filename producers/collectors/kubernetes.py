"""`collect kubernetes`: lists and watches through kubectl, which has the credentials."""

import json
import time
from contextlib import closing, suppress

from fabriclog.producers.collectors.programs import ChildProcess, Interrupted, output_of
from fabriclog.producers.collectors.session import Recording, Unreachable
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.producers.importers.format import Input, Options
from fabriclog.producers.importers.kubernetes.dumps import read_document
from fabriclog.producers.importers.kubernetes.objects import KINDS, Sighting
from fabriclog.producers.importers.kubernetes.tracker import Tracker
from fabriclog.producers.importers.options import read_options
from fabriclog.schemas.errors import InvalidInput

_RETRY_SECONDS, _RETRY_SECONDS_MAX = 2, 30
# Older clusters have no claims or slices at all.
_OPTIONAL_KINDS, _OPTIONAL_RETRY_SECONDS = ("ResourceClaim", "ResourceSlice"), 300
# A connection can die silently, so each watch is restarted after this long.
_WATCH_SECONDS = 1800
_COMMIT_SECONDS = 0.2
_TOPICS = {
    "Node": ("topology", "faults"),
    "ResourceSlice": ("topology",),
    "Pod": ("allocations",),
    "ResourceClaim": ("allocations",),
}


class Kubernetes:
    """Collects the pods, nodes, resource claims and resource slices of one cluster."""

    kind = source = "kubernetes"

    def __init__(self, *, context: str | None = None, cluster: str | None = None) -> None:
        self._kubectl = ["kubectl", *([f"--context={context}"] if context else [])]
        self._cluster = read_options(cluster=cluster).cluster

    def follow(self, recording: Recording) -> None:
        memory = recording.position(f"the Kubernetes cluster {self._cluster or 'with no name'}")
        tracker = Tracker(memory, self._cluster)
        kinds = sorted(KINDS, key=lambda kind: kind not in ("Node", "ResourceSlice"))
        watches = [
            _Watch(self._kubectl, kind, tracker, recording, self._stream(recording, kind))
            for kind in kinds
        ]
        try:
            with suppress(Interrupted):
                while True:
                    until = time.monotonic() + _COMMIT_SECONDS
                    while sum(watch.step() for watch in watches) and time.monotonic() < until:
                        pass
                    recording.commit()
                    if recording.once or recording.is_over():
                        break
                    recording.pause(until - time.monotonic())
        finally:
            for watch in watches:
                watch.close()
        for watch in watches:
            if (
                watch.failure
                and watch.kind not in _OPTIONAL_KINDS
                and not watch.has_listed
                and not recording.is_interrupted()
            ):
                raise watch.failure

    def _stream(self, recording: Recording, kind: str) -> Stream:
        name = f"{kind.lower()}s" + (f" of {self._cluster}" if self._cluster else "")
        return recording.stream(name, _TOPICS[kind])


class _Watch:
    """Follows one kind of object with `kubectl get --watch`, and restarts that when it ends.

    Each new watch comes with a list, which shows what was deleted while there was none. The watch
    lists too, but marks no end of that. Only a list that fails makes the stream blind, as watches
    end all the time and a list soon follows.
    """

    def __init__(
        self, kubectl: list[str], kind: str, tracker: Tracker, recording: Recording, stream: Stream
    ) -> None:
        self.kind, self.has_listed = kind, False
        self.failure: Unreachable | None = None
        self._get = [*kubectl, "get", f"{kind.lower()}s", "--all-namespaces", "--output=json"]
        self._tracker, self._recording, self._stream = tracker, recording, stream
        self._program: ChildProcess | None = None
        self._due, self._pause = 0.0, _RETRY_SECONDS

    def step(self) -> bool:
        """Record what has arrived, without waiting for more. Says whether there was anything."""
        try:
            # A watch that was left unread for long has old news, which a list puts in its place.
            if time.monotonic() >= self._due or (self._program and self._stream.is_behind):
                self._start()
            if self._program is None:
                return False
            lines = self._program.read(0)
            for line in filter(str.strip, lines):
                self._record(self._read(line) or [])
            if self._program.has_ended:
                with closing(self._program) as ended:
                    self._program, self._due = None, time.monotonic() + _RETRY_SECONDS
                    ended.require_success()
            else:
                self._stream.sees()
            if lines:
                self._pause = _RETRY_SECONDS
            return bool(lines)
        except Unreachable as error:
            self.close()
            is_absent = self.kind in _OPTIONAL_KINDS and not self.has_listed
            self.failure = error
            self._due = time.monotonic() + (_OPTIONAL_RETRY_SECONDS if is_absent else self._pause)
            # An API server in trouble is not helped by a full list every two seconds.
            self._pause = min(2 * self._pause, _RETRY_SECONDS_MAX)
            self._recording.warn(f"{self.kind} objects are not being read: {error}")
            return False

    def close(self) -> None:
        if self._program is not None:
            self._program.close()
            self._program = None

    def _start(self) -> None:
        self.close()
        self._due = time.monotonic() + _WATCH_SECONDS
        try:
            if not self._recording.once:
                self._program = ChildProcess([*self._get, "--watch", "--output-watch-events"])
            sightings = self._read("".join(output_of(self._get, self._recording)))
            if sightings is None:
                raise Unreachable("kubectl printed no list")
        except InvalidInput as error:
            self._stream.cannot_see(error, is_optional=self.kind in _OPTIONAL_KINDS)
            raise
        present, self.has_listed = self._record(sightings), True
        gone = self._tracker.missing(self.kind, present, now_micros())
        self._recording.add_read(self._stream, gone)
        memory, prefix = self._tracker.known.memory, f"told:{self.kind}/"
        for key in [key for key in memory if key.startswith(prefix)]:
            if key.removeprefix(prefix) not in present:
                del memory[key]
        self._stream.sees()

    def _read(self, text: str) -> list[Sighting] | None:
        file = Input("kubectl", iter(()), Options())
        try:
            return read_document(file, 1, json.loads(text)).sightings
        except (ValueError, RecursionError, InvalidInput):
            file.pass_over(1, "it printed something that is no Kubernetes object")
            return None
        finally:
            self._recording.take_in(file)

    def _record(self, sightings: list[Sighting]) -> set[str]:
        memory, recording, present = self._tracker.known.memory, self._recording, set()
        for sighting in sightings:
            recording.counts.read += 1
            try:
                present.add(sighting.identity)
                drafts = self._tracker.observe(sighting, now_micros())
            except InvalidInput as error:
                recording.counts.not_understood += 1
                recording.warn(str(error))
                continue
            recording.take_in(sighting.object.file)
            # A pod's whole life is drafted again with every change to it.
            recorded = memory.get(key := f"told:{self.kind}/{sighting.identity}", [])
            fresh = [one for one in drafts if one.fact not in recorded]
            recording.counts.already_had += not fresh
            recording.add_read(self._stream, fresh)
            if sighting.is_deleted:
                memory.pop(key, None)
            elif fresh:
                memory[key] = [*recorded, *(one.fact for one in fresh)][-16:]
        return present
