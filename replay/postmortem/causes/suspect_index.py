"""All the suspects of a cut, linked into incidents, and a way to find those near a job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.records import EventRow
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, installed_detectors
from fabriclog.replay.detectors.run import detect, read_ahead
from fabriclog.replay.detectors.thresholds import Config, Thresholds, read_thresholds
from fabriclog.replay.postmortem.causes.rank_hosts import link_ranks
from fabriclog.replay.postmortem.causes.suspects import Suspect, of_event, of_fault, of_findings
from fabriclog.replay.postmortem.causes.symptoms import (
    failed_servers,
    link_findings,
    link_symptoms,
)
from fabriclog.replay.postmortem.causes.windows import Windows

EVENTS_READ_UNASKED = 1_500_000


def index_suspects(
    context: Context, config: Config = None, *, deep: bool = False
) -> "SuspectIndex":
    """The suspects of a cut, found once for each set of thresholds."""
    thresholds = read_thresholds(config)
    reads_all = deep or context.events <= EVENTS_READ_UNASKED
    key = "suspects", repr(thresholds), reads_all
    return context.once(key, lambda: SuspectIndex(context, thresholds, reads_all=reads_all))


class SuspectIndex:
    """Every fault and harmful finding of a cut. Without `reads_all`, costly detectors are skipped."""

    def __init__(self, context: Context, thresholds: Thresholds, *, reads_all: bool) -> None:
        self.context, self.cluster = context, context.cluster
        self.thresholds, self.reads_all = thresholds, reads_all
        self.windows = Windows.of(thresholds["causes"])
        self._read_ahead()
        self._faults = {fault: of_fault(fault) for fault in self.cluster.faults.all}
        self._events: dict[str, Suspect] = {}
        self._failed_nodes: dict[str, list[Suspect]] = defaultdict(list)
        self.findings = list(self._run_detectors())
        link_findings(self.cluster, self.findings, self._faults)
        of_the_cluster = {
            fault: suspect
            for fault, suspect in self._faults.items()
            if not fault.account or fault.resource == fault.host
        }
        link_symptoms(context, self.windows, of_the_cluster)
        self.suspects = [*self._faults.values(), *self.findings]
        link_ranks(self.cluster, self.windows, self.suspects)
        self.told: dict[str, list[Suspect]] = defaultdict(list)
        """By job, the faults that its own output and dumps tell of."""

        self._near: dict[str, list[tuple[str, Suspect]]] = defaultdict(list)
        self._about: dict[str, list[Suspect]] = defaultdict(list)
        for suspect in self.suspects:
            self._file(suspect)
        self.suspects += failed_servers(self._faults.values())

    @cached_property
    def followers(self) -> dict[Suspect, list[Suspect]]:
        """For each root, all that followed from it, in order."""
        found: dict[Suspect, list[Suspect]] = defaultdict(list)
        for suspect in sorted(self.suspects, key=lambda each: each.turn):
            if suspect.follows is not None:
                found[suspect.root].append(suspect)
        return dict(found)

    def near(self, places: Iterable[str]) -> Iterator[tuple[str, Suspect]]:
        """The suspects in some hosts, switches, pools or domains, each with the resource it touches."""
        return (pair for place in places for pair in self._near.get(place, ()))

    def about(self, names: Iterable[str]) -> Iterator[Suspect]:
        """The findings about some jobs or allocations, and the faults that name one."""
        return (suspect for name in names for suspect in self._about.get(name, ()))

    def of_fault(self, fault: Fault) -> Suspect:
        """A fault's suspect. One that was folded into others gets its own."""
        fault = self.cluster.faults.by_event.get(fault.event, fault)
        if fault not in self._faults:
            self._faults[fault] = of_fault(fault)
        return self._faults[fault]

    def of_event(self, record: EventRow) -> Suspect:
        """The suspect of a cited event."""
        if record.type == "fault.raised" and (fault := self.cluster.faults.raised_by(record.id)):
            return self.of_fault(fault)
        if record.id not in self._events:
            self._events[record.id] = of_event(self.cluster, record)
        return self._events[record.id]

    def of_failed_node(self, host: str, release: EventRow) -> Suspect:
        """The suspect of a host whose failure only its jobs' releases tell of. They share it."""
        known = self._failed_nodes[host]
        for suspect in known:
            if abs((suspect.time or 0) - (release.time or 0)) <= self.windows.skew:
                return suspect
        suspect = of_event(self.cluster, release)
        suspect.kind = suspect.label = "node_failure"
        suspect.resource, suspect.host, suspect.harm = host, host, Harm.HOST_DOWN
        suspect.summary = "the scheduler says that it failed, and no fault of it is on record"
        known.append(suspect)
        return suspect

    def _read_ahead(self) -> None:
        self.cluster.read_faults_ahead()
        kinds = (kind for kind, each in installed_detectors().items() if self._always_runs(each))
        read_ahead(self.context, self.thresholds, kinds)
        self.cluster.read_jobs_ahead()

    def _always_runs(self, detector: Detector) -> bool:
        is_harmful = detector.harm not in (None, Harm.NOTICE)
        return is_harmful and (self.reads_all or not detector.is_costly)

    def _run_detectors(self) -> Iterator[Suspect]:
        kinds_found: set[str] = set()
        # A detector that only explains others has nothing to say unless they found something.
        for detector in sorted(
            installed_detectors().values(), key=lambda each: each.harm == Harm.NOTICE
        ):
            if detector.harm == Harm.NOTICE:
                is_wanted = not kinds_found.isdisjoint(detector.explains)
            else:
                is_wanted = self._always_runs(detector)
            if is_wanted and (found := detect(self.context, self.thresholds, detector.kind)):
                kinds_found.add(detector.kind)
                yield from of_findings(self.cluster, detector, found)

    def _file(self, suspect: Suspect) -> None:
        if suspect.account:
            self.told[suspect.account["job"]].append(suspect)
            return
        topology = self.cluster.topology(suspect.clock)
        names: Iterable[str] = [suspect.resource or ""]
        if suspect.finding and suspect.detector:
            names = set(map(topology.resolve, suspect.detector.touches(suspect.finding)))
            if suspect.detector.is_about_job:
                self._about[suspect.finding.subject].append(suspect)
        elif suspect.fault and suspect.fault.job:
            self._about[suspect.fault.job].append(suspect)
        for name in names:
            ends = (name, *topology.ends(name))
            hosts = {topology.host(end) for end in ends} - {None}
            # A host's link concerns the host, and not all that hangs on its switch.
            for place in hosts or {name, topology.unit(name), *topology.ancestors(name)[:1]}:
                self._near[place or name].append((name, suspect))
