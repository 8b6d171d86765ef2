WITH chosen AS MATERIALIZED (FROM {chosen}),
granted AS (
    SELECT
        from_event, to_event, any_value(job) AS job, min(resource) AS resource,
        sum(gpu_milli) AS gpu_milli
    FROM allocation_history
    GROUP BY from_event, to_event
),
waited AS (
    SELECT from_event, list_sum([claim.gpu_milli FOR claim IN claims]) AS gpu_milli FROM queue_history
),
described AS (
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective, resource AS subject,
        concat_ws(' ', resource, '(' || coalesce(kind, medium) || ')', 'in ' || parent,
            'from ' || "from" || ' to ' || "to") AS text
    FROM topology_events SEMI JOIN chosen USING (source, epoch, seq)
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, CASE WHEN effective THEN {joined_type} ELSE type END, time,
        inferred, causes, effective, NULL,
        concat_ws(', ',
            concat_ws(' of ', allocation, nullif(coalesce(e.job, made.job, ended.job), allocation)),
            rtrim(rtrim(format('{:.3f}', nullif(coalesce(made.gpu_milli, ended.gpu_milli, waited.gpu_milli,
                CASE WHEN part IS NULL THEN list_sum([claim.gpu_milli FOR claim IN claims]) END),
                0) / 1000), '0'), '.') || ' GPU',
            'part ' || part || ' of ' || parts, reason)
    FROM (FROM allocation_events SEMI JOIN chosen USING (source, epoch, seq)) AS e
    LEFT JOIN granted AS made ON made.from_event = e.id
    LEFT JOIN granted AS ended ON ended.to_event = e.id
    LEFT JOIN waited ON waited.from_event = e.id
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective,
        coalesce(e.resource, ended.resource),
        CASE WHEN type = 'fault.raised'
            THEN concat_ws(', ', e.resource, coalesce(e.severity, 'fatal'),
                nullif(concat_ws(' ', e.kind, e.code), ''), e.message)
            ELSE concat_ws(', ', coalesce(ended.resource, e.fault),
                nullif(concat_ws(' ', ended.kind, ended.code), ''))
        END
    FROM (FROM fault_events SEMI JOIN chosen USING (source, epoch, seq)) AS e
    LEFT JOIN fault_history AS ended ON ended.to_event = e.id
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective, holder,
        concat_ws(', ', holder, nullif(tier, ''),
            'block ' || blocks[1] || coalesce(' and ' || nullif(len(blocks) - 1, 0) || ' more', ''),
            'version ' || version, hit_tokens || ' of ' || tokens || ' tokens hit')
    FROM kv_events SEMI JOIN chosen USING (source, epoch, seq)
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective, NULL,
        concat_ws(', ', job, 'save ' || save, 'rank ' || rank, 'step ' || step)
    FROM job_events SEMI JOIN chosen USING (source, epoch, seq)
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective, resource,
        resource || ', ' || name || ' = ' || format('{:g}', value)
    FROM metric_events SEMI JOIN chosen USING (source, epoch, seq)
    UNION ALL
    SELECT
        id, source, epoch, seq, clock, type, time, inferred, causes, effective, resource,
        concat_ws(', ', nullif(concat_ws(' ', action, resource, 'by ' || actor), ''), name,
            voided_source || '/' || voided_epoch, message)
    FROM control_events SEMI JOIN chosen USING (source, epoch, seq)
)
SELECT
    * EXCLUDE (subject, effective) REPLACE (CASE WHEN effective THEN text ELSE '(no effect) ' || text END AS text),
    row_number() OVER (ORDER BY clock, source, epoch, seq) - 1 AS row
FROM described
