"""The producer's typed face: a method for each event type."""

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
    """Each method returns the event's id, or raises `InvalidEvent` and records nothing."""

    @abstractmethod
    def _record(self, fields: dict[str, Any], envelope: Mapping[str, Any]) -> EventId: ...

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
        fields = {
            "type": "resource.declared",
            "resource": resource,
            "kind": kind,
            "parent": parent,
            "domains": domains,
            "aliases": aliases,
            "gpu_milli": gpu_milli,
            "cpu_milli": cpu_milli,
            "bytes": bytes,
            "bandwidth_mbps": bandwidth_mbps,
        }
        return self._record(fields, envelope)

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
        fields = {"type": "resource.retired", "resource": resource}
        return self._record(fields, envelope)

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
        fields = {
            "type": "allocation.requested",
            "allocation": allocation,
            "claims": claims,
            "job": job,
            "tenant": tenant,
        }
        return self._record(fields, envelope)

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
        """Grant claims. A second grant replaces them."""
        fields = {
            "type": "allocation.granted",
            "allocation": allocation,
            "claims": claims,
            "job": job,
            "tenant": tenant,
            "term": term,
        }
        return self._record(fields, envelope)

    def allocation_released(
        self, allocation: str, *, reason: str | None = None, **envelope: Unpack[Envelope]
    ) -> EventId:
        """End an allocation, granted or still queued."""
        fields = {"type": "allocation.released", "allocation": allocation, "reason": reason}
        return self._record(fields, envelope)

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
        fields = {
            "type": "fault.raised",
            "fault": fault,
            "resource": resource,
            "kind": kind,
            "severity": severity,
            "code": code,
            "message": message,
            "since": since,
        }
        return self._record(fields, envelope)

    def fault_cleared(self, fault: str, **envelope: Unpack[Envelope]) -> EventId:
        """Close that one fault."""
        fields = {"type": "fault.cleared", "fault": fault}
        return self._record(fields, envelope)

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
        fields = {
            "type": "kv.written",
            "holder": holder,
            "blocks": blocks,
            "tier": tier,
            "group": group,
            "version": version,
            "bytes": bytes,
            "parent_block": parent_block,
            "hash_space": hash_space,
            "model": model,
            "request": request,
        }
        return self._record(fields, envelope)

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
        fields = {
            "type": "kv.evicted",
            "holder": holder,
            "blocks": blocks,
            "tier": tier,
            "group": group,
        }
        return self._record(fields, envelope)

    def kv_cleared(self, holder: str, **envelope: Unpack[Envelope]) -> EventId:
        """Remove all that the holder has."""
        fields = {"type": "kv.cleared", "holder": holder}
        return self._record(fields, envelope)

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
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a look-up. It changes no state."""
        fields = {
            "type": "kv.read",
            "holder": holder,
            "blocks": blocks,
            "tier": tier,
            "group": group,
            "version": version,
            "reader": reader,
            "request": request,
            "tokens": tokens,
            "hit_tokens": hit_tokens,
        }
        return self._record(fields, envelope)

    def job_saved(
        self, job: str, save: str, rank: int, ranks: int, step: int, **envelope: Unpack[Envelope]
    ) -> EventId:
        """One rank wrote its shard of the training checkpoint named `save`."""
        fields = {
            "type": "job.saved",
            "job": job,
            "save": save,
            "rank": rank,
            "ranks": ranks,
            "step": step,
        }
        return self._record(fields, envelope)

    def job_progressed(
        self,
        job: str,
        *,
        rank: int | None = None,
        step: int | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Record a job's progress."""
        fields = {"type": "job.progressed", "job": job, "rank": rank, "step": step}
        return self._record(fields, envelope)

    def metric_sampled(
        self, resource: str, name: str, value: float, **envelope: Unpack[Envelope]
    ) -> EventId:
        """Record a gauge."""
        fields = {"type": "metric.sampled", "resource": resource, "name": name, "value": value}
        return self._record(fields, envelope)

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
        fields = {
            "type": "operator.acted",
            "action": action,
            "resource": resource,
            "actor": actor,
            "message": message,
        }
        return self._record(fields, envelope)

    def note(self, message: str, **envelope: Unpack[Envelope]) -> EventId:
        """Record a line of text. It changes no state."""
        fields = {"type": "note", "message": message}
        return self._record(fields, envelope)

    def source_voided(
        self,
        voided_source: str,
        voided_epoch: int,
        *,
        message: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> EventId:
        """Take back a whole epoch. Its events stay in the log and lose their effect."""
        fields = {
            "type": "source.voided",
            "voided_source": voided_source,
            "voided_epoch": voided_epoch,
            "message": message,
        }
        return self._record(fields, envelope)
