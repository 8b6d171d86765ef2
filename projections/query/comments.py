"""What each view and column means, as comments that any DuckDB client can list."""

from typing import NamedTuple

from fabriclog.projections.store.database import quote
from fabriclog.projections.store.tables import events_view
from fabriclog.schemas.model import ENVELOPE_FIELDS, STAMP_FIELDS, TOPICS, topic_fields


class _View(NamedTuple):
    """What a row of a view is, and what each of its columns holds."""

    meaning: str
    columns: dict[str, str]


def _documented(topic: str, *fields: str) -> dict[str, str]:
    """What the topic's `.avsc` file says of these fields, or of all."""
    return {name: topic_fields(topic)[name]["doc"] for name in fields or topic_fields(topic)}


_STAMP = _documented("control", *STAMP_FIELDS)
_EPOCH = {name: _STAMP[name] for name in ("source", "epoch")}
_SEQS = {"from_seq": "The first seq of the range.", "to_seq": "The last seq of the range."}
_ID = {"id": "The event's id, written source/epoch#seq."}
_TIME = {"time": "What the source's wall clock said, in UTC. Null if it gave none."}
_ATTRS = _documented("control", "attrs")
_ENVELOPE = {
    **_documented("control", *ENVELOPE_FIELDS),
    **_ID,
    **_TIME,
    "type": "What happened, such as allocation.granted.",
    "topic": "The family of the type.",
    "voided": "True if its epoch was taken back.",
    "effective": "False if it is voided, its fact came earlier, or it lacks a part. Filter on this.",
}

_SET_BY = {
    "from_clock": "The clock of the event that last set the row.",
    "from_time": "That event's recorded time, in UTC.",
    "from_event": "That event's id.",
}
_SPAN = {
    "from_clock": "The clock of the event that began the span.",
    "from_time": "The recorded time of the event that began the span, in UTC.",
    "from_event": "The id of the event that began the span.",
    "to_clock": "The clock of the event that ended the span. Null while it is open.",
    "to_time": "The recorded time of the event that ended the span. It may be another source's.",
    "to_event": "The id of the event that ended the span. Null while it is open.",
}
_REASON = {"to_reason": "The reason that the release gave."}
_WRITTEN = {"written": "The resource's name as the event wrote it, which may be an alias."}

_RESOURCE = {
    "resource": "The resource's name.",
    "kind": "What it is, such as gpu, node, rack, pool, switch, pdu or link.",
    "parent": "The resource that contains it.",
    "domains": "Other resources that it fails with, such as its PDU.",
    "aliases": "Its other names.",
    "gpu_milli": "Its own GPU capacity; 1000 is one GPU. Null if unknown.",
    "cpu_milli": "Its own CPU capacity; 1000 is one core. Null if unknown.",
    "bytes": "Its own memory or storage. Null if unknown.",
    "bandwidth_mbps": "Its own bandwidth in megabits a second. Null if unknown.",
}
_LINK = {
    "resource": "The link's name.",
    "from_resource": "The link's first end.",
    "to_resource": "The link's second end.",
    **_documented("topology", "medium", "one_way"),
    "bandwidth_mbps": _RESOURCE["bandwidth_mbps"],
}
_JOB = {"job": "The job that it serves.", "tenant": "Who it is for."}
_OWNER = {"allocation": "The allocation's name.", **_JOB}
_REQUEST = {**_OWNER, "claims": "What it asks for: quantities, and a resource where one is named."}
_CLAIM = {
    **_OWNER,
    **_ATTRS,
    "term": "The election term of the controller that granted it.",
    "resource": "What is claimed. Null where the placement is unknown.",
    "gpu_milli": "GPUs claimed; 1000 is one GPU. 0 if none.",
    "cpu_milli": "CPU claimed; 1000 is one core. 0 if none.",
    "bytes": "Memory or storage claimed. 0 if none.",
    "bandwidth_mbps": "Bandwidth claimed in megabits a second. 0 if none.",
}
_FAILURE = _documented("faults", "fault", "resource", "kind", "code", "message")
_FAULT = _FAILURE | _documented("faults", "severity", "since")
_CACHE = {
    "holder": "The GPU, engine or pool that has the cache.",
    "tier": "The level of the holder's cache, such as gpu or cpu. Empty if not given.",
    "version": "The version of the content, where the writer numbers them.",
}
_GROUP = "The KV-cache group. Empty if not given."
_RESIDENCY = {
    **_CACHE,
    **_documented("kv", "bytes", "hash_space", "model"),
    "kv_group": _GROUP,
    "block": "The block's 64-bit hash, unsigned.",
    "copies": "How many copies the holder has there.",
}
_READ = {
    **_documented("kv", "reader", "request", "tokens"),
    "blocks": "The blocks' hashes, in the order of the prompt.",
    "hit_tokens": "Tokens that were found. A hit ratio is sum(hit_tokens) / sum(tokens).",
}
_KV_EVENT = {**_ID, **_TIME, "clock": _STAMP["clock"]}
_OF_INCIDENT = {
    "incident": "The id of the event with which the incident began. `incident --around` takes it.",
    "verdict": "hardware, software, time_limit, preempted, cancelled or unknown.",
    "cause": "The sort of its root cause, such as xid 79.",
    "gpu_hours_lost": "Work that was redone, wasted until it was stopped, and not done until a restart.",
    "cut": "The position at which incidents were worked out, for --at.",
    "cut_clock": "The highest clock of that cut.",
}
_FINDING = {
    "kind": "What is wrong, such as overcommit.",
    "subject": "The resource, allocation, job, holder, source or event that it is about.",
    "message": "The finding in words.",
    "evidence": "causal where a chain of causes proves it, and otherwise inferred.",
    "events": "The few ids that prove it.",
    "clock": "The clock at which it showed.",
}

# A column of events is described by its `doc` in the `.avsc` file, unless these say more.
_EVENT_FIELDS = {
    "topology": _RESOURCE,
    "allocations": _REQUEST,
    "kv": {**_CACHE, **_READ, "group": _GROUP},
}


def _with_history(names: str, row: str, columns: dict[str, str], **ends: str) -> dict[str, _View]:
    now, history = names.split()
    return {
        now: _View(f"A row is {row}. {now}_at(clock) gives an earlier state.", columns | _SET_BY),
        history: _View(f"A row is a span in which a row of {now} held.", columns | _SPAN | ends),
    }


_VIEWS = {
    "events": _View("A row is an event, once, of any topic.", _ENVELOPE),
    **{
        events_view(topic): _View(
            f"A row is an event of the {topic} topic. Fields that its type lacks are null.",
            _documented(topic) | _ENVELOPE | _EVENT_FIELDS.get(topic, {}),
        )
        for topic in TOPICS
    },
    **_with_history("resources resource_history", "a resource", _RESOURCE | _ATTRS),
    **_with_history("links link_history", "a link", _LINK),
    **_with_history("allocations allocation_history", "a claim now held", _CLAIM, **_REASON),
    **_with_history("queue queue_history", "a request that waits", _REQUEST | _ATTRS, **_REASON),
    **_with_history("faults fault_history", "an open fault", _FAULT | _ATTRS),
    **_with_history("kv_blocks kv_history", "a block that a holder has", _RESIDENCY),
    "kv_reads": _View(
        "A row is a read of a KV cache.",
        {**_KV_EVENT, **_CACHE, **_READ, **_documented("kv", "tenant", "model", "hash_space")}
        | {"kv_group": _GROUP},
    ),
    "kv_misses": _View(
        "A row is a block that a read missed, and why.",
        {
            **_KV_EVENT,
            **_documented("kv", "holder", "request", "tenant", "model"),
            "id": "The read's id.",
            "block": _RESIDENCY["block"],
            "reason": "evicted or cleared if the holder once had it, else elsewhere if another had"
            " it then, else never_seen. unknown if by the record it should have hit.",
            "lost_event": "The id of the eviction or the clear.",
            "place": "Its place in the prompt, counted from 1.",
            "was_held": "True if the holder had it. It then has the reason of the gap before it.",
        },
    ),
    "kv_transfers": _View(
        "A row is a move of KV from one holder to another.",
        _KV_EVENT
        | _documented("kv", "holder", "to_holder", "blocks", "bytes", "duration_us", "request"),
    ),
    "incidents": _View(
        "A row is an incident: one root cause, with all that followed from it.",
        {
            **_OF_INCIDENT,
            "clock": "The clock of its root.",
            "time": "The recorded time of its root, in UTC.",
            "resource": "Where its root is.",
            "host": "The machine that its root is on. Null for a switch, a pool or the like.",
            "summary": "Its root in words.",
            "is_open": "True if something that it broke is still broken, or out of service.",
            "failed_attempts": "How many attempts of jobs it ended.",
        },
    ),
    "incident_losses": _View(
        "A row is a failed attempt of a job. Its incident is null if it is a part of none.",
        {
            **_OF_INCIDENT,
            **_JOB,
            "event": "The id of its release.",
            "clock": "The clock of its release.",
            "time": "The recorded time of its release, in UTC.",
            "attempt": "Which of the job's attempts it is, counted from 1.",
            "name": "The name that its user gave the job.",
            "user": "Who submitted the job.",
            "gpu_milli": "The GPUs that it held; 1000 is one GPU.",
        },
    ),
    "freshness": _View(
        "The one row says how old these views are. The log may have more: `fabriclog project`.",
        {
            "published_at": "When they were made, in UTC.",
            "age": "How long ago that is.",
            "events": "How many events they have.",
            "clock": "The highest clock among those.",
            "incidents_are_current": "False if events have come since incidents were last saved.",
            "has_kv_history": "False in an export that left out KV events and past blocks.",
        },
    ),
    "aliases": _View(
        "A row is a span in which a name stood for another resource.",
        {
            "alias": "The other name, such as a slot or a PCI address.",
            "resource": "The resource that it stood for.",
            "from_clock": "The clock from which it did. 0 for the first resource to have the name.",
            "to_clock": "The clock at which another resource took the name. Null if none has.",
            "from_time": "The recorded time at from_clock. Null where that is 0.",
            "to_time": "The recorded time at to_clock.",
        },
    ),
    "resolved_allocation_history": _View(
        "allocation_history with aliases resolved. A claim is split where its alias moved.",
        _CLAIM | _SPAN | _REASON | _WRITTEN,
    ),
    "resolved_fault_history": _View(
        "fault_history with each alias resolved as it stood when the fault was raised.",
        _FAULT | _ATTRS | _SPAN | _WRITTEN,
    ),
    "resolved_resource_history": _View(
        "resource_history with aliases resolved. All that is declared of one thing is one row.",
        {name: text for name, text in _RESOURCE.items() if name != "aliases"}
        | _LINK
        | {"resource": "The resource's own name."}
        | _ATTRS
        | _SPAN,
    ),
    "resource_hosts": _View(
        "A row is a resource, declared or only mentioned, and the machine that it was last in.",
        {
            "resource": "The resource's own name.",
            "kind": "What it is. Null if it was never declared.",
            "host": "The node that it is or lies in. Null for a switch, a PDU or a rack.",
            "slot": "Its name by host and slot, such as n1/gpu3, if its own name is a serial one.",
        },
    ),
    "fails_with": _View(
        "A row is a span in which a resource failed with another, by its parents and domains.",
        {
            "resource": "The resource that depends.",
            "above": "What contains it or is its domain, at any distance.",
            "from_clock": "The clock from which it did. 0 for the first place that it had.",
            "to_clock": "The clock at which it was moved or retired. Null if it was not.",
            "from_time": "The recorded time at from_clock. Null where that is 0.",
            "to_time": "The recorded time at to_clock.",
        },
    ),
    "host_sizes": _View(
        "A row is a host, with how many GPUs it has or is taken to have.",
        {
            "host": "The machine.",
            "is_declared": "False where the most that it, or a usual host, ever held stands in.",
            "gpu_milli": "Its GPUs, in thousandths.",
        },
    ),
    "fault_episodes": _View(
        "A row is a stretch in which a fault had one severity, however often it was raised again."
        " Aliases are resolved.",
        _FAILURE | _SPAN | {"severity": _FAULT["severity"], "raises": "How often it was raised."},
    ),
    "cordons": _View(
        "A row is a span in which a scheduler or an operator kept work off a resource.",
        {
            "resource": "The host, or another resource.",
            "state": "The kind of the fault or the operator's action, such as drain or down.",
            "reason": "The reason that was given.",
            **_SPAN,
        },
    ),
    "failures": _View(
        "A row is a stretch in which a fault was fatal, however often it was raised again."
        " Aliases are resolved.",
        _FAILURE | _SPAN,
    ),
    "queue_waits": _View(
        "A row is one wait of an allocation, from its first request to its grant or release.",
        {**_OWNER, **_SPAN, "outcome": "granted, withdrawn or waiting."},
    ),
    "job_attempts": _View(
        "A row is an unbroken stretch in which a job held GPUs.",
        {
            **_JOB,
            **_SPAN,
            **_REASON,
            "job": "The job, or the allocation where no job is named.",
            "attempt": "Which of the job's attempts it is, counted from 1.",
            "outcome": "running, succeeded, failed, out_of_memory, node_failed, preempted,"
            " time_limit, cancelled, requeued, or ended where the reason does not say.",
            "gpu_milli": "The most that it held at once; 1000 is one GPU.",
        },
    ),
    "job_runs": _View(
        "A row is a job, and the run that it belongs to.",
        {
            "job": "The job, or the allocation where no job is named.",
            "name": "The name that its user gave it, from the grant's attr name.",
            "user": "Who submitted it, from the grant's attr user.",
            "tenant": _JOB["tenant"],
            "run": "The first of the jobs that its user resubmitted under this name.",
        },
    ),
    "gaps": _View(
        "A row is a range of events that is known to exist, and that the log lacks.",
        {
            **_EPOCH,
            **_SEQS,
            "dropped": "True if its producer dropped it on purpose.",
            "accepted": "True if its loss was accepted, so that `stable` does not wait for it.",
            "accepted_by": "The id of the gap.accepted event, which says who accepted it and why.",
        },
    ),
    "causes": _View(
        "A row is one cause of an event.",
        {
            **_ID,
            **_STAMP,
            "cause": "The id of the event that it follows from.",
            **{f"cause_{part}": f"The cause's {part}." for part in ("source", "epoch", "seq")},
        },
    ),
    "sources": _View(
        "A row is one epoch of a source.",
        {
            **_EPOCH,
            "events": "How many of its events are here.",
            **{f"first_{what}": f"Its lowest {what}." for what in ("seq", "clock", "time")},
            **{f"last_{what}": f"Its highest {what}." for what in ("seq", "clock", "time")},
            "closed": "True if it wrote source.closed. If not, a lost tail would not show.",
            "inferred": "True if it is an import, whose order came from recorded times.",
            "voided": "True if it was taken back.",
        },
    ),
    "cut_offs": _View(
        "A row is a range of events that were stamped while their producer heard no rounds.",
        {
            **_EPOCH,
            **_SEQS,
            "from_clock": "The lowest clock at which they may really belong.",
            "to_clock": "The highest clock at which they may really belong.",
        },
    ),
    "blind_spots": _View(
        "A row is a stretch in which a collector could not read one of its streams.",
        {
            **_documented("control", "source", "stream", "topics", "caught_up"),
            "message": "Why it could not.",
            **_SPAN,
            "from_time": "The last good read, in UTC.",
        },
    ),
    "wrong_times": _View(
        "A row is an event whose recorded time is not believed. Durations leave it out.",
        {
            **_ID,
            **_STAMP,
            **_TIME,
            "type": _ENVELOPE["type"],
            "reason": "Why: jump, future, outvoted, reset or stray.",
            "error_seconds": "About how far the time is ahead. Negative if it is behind.",
        },
    ),
    "rejects": _View(
        "A row is a record of the log that is no event.",
        {
            "partition": "The topic and partition that has it.",
            "offset": "Its offset there.",
            "reason": "Why it could not be read.",
            "record": "Its first 4,096 bytes.",
        },
    ),
    "checkpoints": _View(
        "A row is a named cut of the log.",
        {
            **_documented("control", "name", "events", "events_hash", "digest", "folds_version"),
            **_documented("control", "vector", "left_out", "voided_epochs"),
            "id": "The id of the first event that records it.",
            "clock": "That event's clock.",
            "time": "That event's recorded time, in UTC.",
        },
    ),
    "horizons": _View(
        "A row is a topic whose old events were pruned. Its history before the clock is not whole.",
        {
            "topic": "kv or metrics.",
            "clock": "The clock of the last event that was pruned.",
            "events": "How many events were pruned.",
            "time": "The latest recorded time among them, in UTC.",
        },
    ),
    "findings": _View(
        "A row is one episode of something wrong in the cluster or its record, also if it passed.",
        _FINDING,
    ),
    "saved_findings": _View(
        "A row is a finding of the last `findings --save`, which also runs the detectors.",
        {**_FINDING, "position": "The position at which the detectors ran."},
    ),
}

_MACROS = {
    **{
        f"{view}_at": f"The rows of {view} as they were at a clock."
        for view in ("resources", "links", "allocations", "queue", "faults", "kv_blocks")
    },
    "aliases_at": "Each alias, and the resource that it stood for at a clock.",
    "resolved_resources_at": "The resources at a clock, one row for each, with aliases resolved.",
    "resolved_links_at": "The links at a clock, with aliases resolved.",
    "gpu_hours": "GPU-hours held, by bucket, tenant and job: gpu_hours(INTERVAL 1 DAY).",
    "utilisation": "GPU-hours of capacity, allocated and out of service in each bucket, and the share"
    " that was allocated: utilisation(INTERVAL 1 DAY).",
    "failure_rate": "Hardware failures, fatal faults and node-days in each bucket:"
    " failure_rate(INTERVAL 7 DAY).",
    "hit_ratio": "Tokens looked up and found in each bucket: hit_ratio(INTERVAL 1 HOUR).",
}
_CLOCK_AT = "The clock that the log had reached at a time in UTC, for the macros that end in _at."


def comment_statements(view_name: str) -> list[str]:
    """The `COMMENT ON` statements to run once the view is made."""
    if view_name == "clock_at":
        return [f"COMMENT ON MACRO clock_at IS {quote(_CLOCK_AT)}"]
    if view_name in _MACROS:
        return [f"COMMENT ON MACRO TABLE {view_name} IS {quote(_MACROS[view_name])}"]
    if view_name not in _VIEWS:
        return []
    meaning, columns = _VIEWS[view_name]
    return [
        f"COMMENT ON VIEW {view_name} IS {quote(meaning)}",
        *(f'COMMENT ON COLUMN {view_name}."{name}" IS {quote(columns[name])}' for name in columns),
    ]
