"""A typed method of the producer for each event type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, SupportsIndex, TypedDict, Unpack

from fabriclog.producers.clock.tokens import Causes
from fabriclog.schemas.ids import EventId

Block = SupportsIndex | str
Severity = Literal["info", "app", "degraded", "fatal"]


class Claim(TypedDict, total=False):
    """A share of one resource. Leave `resource` out when the placement is unknown."""

    resource: str | None
    gpu_milli: int
    cpu_milli: int
    bytes: int
    bandwidth_mbps: int


class Envelope(TypedDict, total=False):
    """What any event may carry. A number as `time` is seconds since 1970."""

    causes: Causes
    time: datetime | str | float | None
    fact: str | None
    attrs: Mapping[str, str] | None


class EventMethods(ABC):
    """The methods that record one event each.

    Each returns the event's id, or raises `InvalidEvent` and records nothing.
    """

    @abstractmethod
    def _record(self, fields: dict[str, Any], envelope: Mapping[str, Any]) -> EventId: ...

    def _record_call(self, type_name: str, arguments: dict[str, Any]) -> EventId:
        """Record a method's `locals()`, for a method whose parameters are named as its fields."""
        fields = arguments.copy()
        del fields["self"]
        fields["type"] = type_name
        return self._record(fields, fields.pop("envelope"))

    def resource_declared(
        self,
        resource: str,
        kind: str,
        *,
        parent: str | None = None,
        domains: Iterable[str] | None = None,
        aliases: Iterable[str] | None = None,
        gpu_milli: int | None = None,
        cpu_milli: int | None = None,
        bytes: int | None = None,
        bandwidth_mbps: int | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Add a resource, or replace the fields given. Quantities are its own capacity."""
        return self._record_call("resource.declared", locals())

    def link_declared(
        self,
        resource: str,
        from_resource: str,
        to_resource: str,
        *,
        medium: str | None = None,
        one_way: bool | None = None,
        bandwidth_mbps: int | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Add a link between two resources."""
        fields = {
            "type": "link.declared",
            "resource": resource,
            "from": from_resource,
            "to": to_resource,
            "medium": medium,
            "one_way": one_way,
            "bandwidth_mbps": bandwidth_mbps,
        }
        return self._record(fields, envelope)

    def resource_retired(self, resource: str, **envelope: Unpack[Envelope]) -> EventId:
        """Remove a resource, and nothing else."""
        return self._record_call("resource.retired", locals())

    def allocation_requested(
        self,
        allocation: str,
        claims: Iterable[Claim] | None = None,
        *,
        job: str | None = None,
        tenant: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Queue an allocation. It holds nothing yet."""
        return self._record_call("allocation.requested", locals())

    def allocation_granted(
        self,
        allocation: str,
        claims: Iterable[Claim],
        *,
        job: str | None = None,
        tenant: str | None = None,
        term: int | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Grant claims, also more than one record holds. A second grant replaces them."""
        return self._record_call("allocation.granted", locals())

    def allocation_released(
        self, allocation: str, *, reason: str | None = None, **envelope: Unpack[Envelope]
    ) -> EventId:
        """End an allocation, granted or still queued."""
        return self._record_call("allocation.released", locals())

    def fault_raised(
        self,
        fault: str,
        resource: str,
        *,
        kind: str | None = None,
        severity: Severity | None = None,
        code: str | None = None,
        message: str | None = None,
        since: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Open a fault. `since` is the id of an earlier event, for a fault that is found late."""
        return self._record_call("fault.raised", locals())

    def fault_cleared(self, fault: str, **envelope: Unpack[Envelope]) -> EventId:
        """Close that one fault."""
        return self._record_call("fault.cleared", locals())

    def kv_written(
        self,
        holder: str,
        blocks: Iterable[Block],
        *,
        tier: str | None = None,
        group: str | None = None,
        version: int | None = None,
        bytes: int | None = None,
        parent_block: Block | None = None,
        hash_space: str | None = None,
        model: str | None = None,
        request: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Add a copy of each block, or with `version` leave exactly one. `bytes` is per block."""
        return self._record_call("kv.written", locals())

    def kv_evicted(
        self,
        holder: str,
        blocks: Iterable[Block],
        *,
        tier: str | None = None,
        group: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Remove one copy of each block."""
        return self._record_call("kv.evicted", locals())

    def kv_cleared(
        self, holder: str, *, tier: str | None = None, **envelope: Unpack[Envelope]
    ) -> EventId:
        """Remove all that the holder has, or all that it has in one tier."""
        return self._record_call("kv.cleared", locals())

    def kv_read(
        self,
        holder: str,
        blocks: Iterable[Block] | None = None,
        *,
        tier: str | None = None,
        group: str | None = None,
        version: int | None = None,
        reader: str | None = None,
        request: str | None = None,
        tokens: int | None = None,
        hit_tokens: int | None = None,
        tenant: str | None = None,
        model: str | None = None,
        hash_space: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a look-up. It changes no state."""
        return self._record_call("kv.read", locals())

    def kv_transferred(
        self,
        holder: str,
        to_holder: str,
        blocks: Iterable[Block] | None = None,
        *,
        bytes: int | None = None,
        duration_us: int | None = None,
        request: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a move of KV from one holder to another. It changes no state. `bytes` is in all."""
        return self._record_call("kv.transferred", locals())

    def job_saved(
        self, job: str, save: str, rank: int, ranks: int, step: int, **envelope: Unpack[Envelope]
    ) -> EventId:
        """One rank wrote its shard of the training checkpoint named `save`."""
        return self._record_call("job.saved", locals())

    def job_progressed(
        self,
        job: str,
        *,
        rank: int | None = None,
        step: int | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a job's progress."""
        return self._record_call("job.progressed", locals())

    def metric_sampled(
        self, resource: str, name: str, value: float, **envelope: Unpack[Envelope]
    ) -> EventId:
        """Record a gauge."""
        return self._record_call("metric.sampled", locals())

    def operator_acted(
        self,
        action: str,
        *,
        resource: str | None = None,
        actor: str | None = None,
        message: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a cordon, drain, reboot, swap or software change."""
        return self._record_call("operator.acted", locals())

    def note(self, message: str, **envelope: Unpack[Envelope]) -> EventId:
        """Record a line of text. It changes no state."""
        return self._record_call("note", locals())

    def source_voided(
        self,
        voided_source: str,
        voided_epoch: int,
        *,
        message: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Take back a whole epoch. Its events stay in the log and lose their effect."""
        return self._record_call("source.voided", locals())

    def gap_accepted(
        self, left_out: Iterable[str], *, message: str | None = None, **envelope: Unpack[Envelope]
    ) -> EventId:
        """Accept that ranges of events, each written source/epoch#from-to, are lost for good."""
        return self._record_call("gap.accepted", locals())

    def source_blinded(
        self,
        stream: str,
        *,
        topics: Iterable[str] | None = None,
        message: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record that this source can no longer read a stream, which feeds these topics."""
        return self._record_call("source.blinded", locals())

    def source_recovered(
        self, stream: str, *, caught_up: bool | None = None, **envelope: Unpack[Envelope]
    ) -> EventId:
        """Record that it can read the stream again, and whether it has read what it missed."""
        return self._record_call("source.recovered", locals())
