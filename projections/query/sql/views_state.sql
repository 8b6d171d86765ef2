-- The cluster's state, and its history. Like all views, these keep to SQL that DuckDB 1.0 reads.
-- A history has a row for each span. Its to_ columns are null while the span is open.
-- Allocations and KV blocks have long histories, so their present state is read from its own table.

CREATE VIEW resource_history AS
SELECT
    resource, kind, parent, coalesce(domains, []) AS domains, gpu_milli, cpu_milli, bytes,
    bandwidth_mbps, coalesce(aliases, []) AS aliases, attrs,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event
FROM store.topology_spans;

CREATE VIEW resources AS
SELECT * EXCLUDE (to_clock, to_time, to_event) FROM resource_history WHERE to_clock IS NULL;

CREATE MACRO resources_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event)
FROM resource_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW link_history AS
SELECT
    resource, from_resource, to_resource, medium, coalesce(one_way, false) AS one_way,
    bandwidth_mbps,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event
FROM store.topology_spans
WHERE kind = 'link' AND from_resource IS NOT NULL;

CREATE VIEW links AS
SELECT * EXCLUDE (to_clock, to_time, to_event) FROM link_history WHERE to_clock IS NULL;

CREATE MACRO links_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event)
FROM link_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW allocations AS
SELECT
    allocation, job, tenant, claim.resource AS resource,
    coalesce(claim.gpu_milli, 0) AS gpu_milli, coalesce(claim.cpu_milli, 0) AS cpu_milli,
    coalesce(claim.bytes, 0) AS bytes, coalesce(claim.bandwidth_mbps, 0) AS bandwidth_mbps,
    term, attrs,
    from_clock, from_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event
FROM (SELECT *, unnest(claims) AS claim FROM store.allocations_live WHERE held);

CREATE VIEW allocation_history AS
SELECT
    allocation, job, tenant, claim.resource AS resource,
    coalesce(claim.gpu_milli, 0) AS gpu_milli, coalesce(claim.cpu_milli, 0) AS cpu_milli,
    coalesce(claim.bytes, 0) AS bytes, coalesce(claim.bandwidth_mbps, 0) AS bandwidth_mbps,
    term, attrs,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event, to_reason
FROM (SELECT *, unnest(claims) AS claim FROM store.allocations_spans WHERE held);

CREATE MACRO allocations_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event, to_reason)
FROM allocation_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW queue AS
SELECT
    allocation, job, tenant, claims, attrs,
    from_clock, from_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event
FROM store.allocations_live
WHERE NOT held;

CREATE VIEW queue_history AS
SELECT
    allocation, job, tenant, claims, attrs,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event, to_reason
FROM store.allocations_spans
WHERE NOT held;

CREATE MACRO queue_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event, to_reason)
FROM queue_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW fault_history AS
SELECT
    fault, resource, kind, severity, code, message, since, attrs,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event
FROM store.faults_spans;

CREATE VIEW faults AS
SELECT * EXCLUDE (to_clock, to_time, to_event) FROM fault_history WHERE to_clock IS NULL;

CREATE MACRO faults_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event)
FROM fault_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW kv_blocks AS
SELECT
    holder, tier, kv_group, block, copies, version, bytes, hash_space, model,
    from_clock, from_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event
FROM store.kv_live;

CREATE VIEW kv_history AS
SELECT
    holder, tier, kv_group, block, copies, version, bytes, hash_space, model,
    from_clock, to_clock, from_time, to_time,
    store.event_id(from_source, from_epoch, from_seq) AS from_event,
    store.event_id(to_source, to_epoch, to_seq) AS to_event
FROM store.kv_spans;

CREATE MACRO kv_blocks_at(at_clock) AS TABLE
SELECT * EXCLUDE (to_clock, to_time, to_event)
FROM kv_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

CREATE VIEW kv_reads AS
SELECT
    id, holder, reader, request, tokens, hit_tokens,
    coalesce(tier, '') AS tier, coalesce("group", '') AS kv_group, blocks, version, clock, time,
    tenant, model, hash_space
FROM kv_events
WHERE type = 'kv.read' AND effective;
