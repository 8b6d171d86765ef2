-- Pieces of text that several steps share. A step names one as $name.

CREATE FRAGMENT in_window AS
from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

CREATE FRAGMENT during AS
clock > $from_clock AND clock <= $to_clock;

CREATE FRAGMENT clipped AS
coalesce(to_clock > $to_clock, true) AS is_open,
    CASE WHEN from_time IS NOT NULL OR from_clock <= $from_clock
        THEN greatest(epoch_us(from_time), $starts) END AS starts,
    CASE WHEN coalesce(to_clock > $to_clock, true) THEN $ends
        WHEN to_time IS NOT NULL THEN least(epoch_us(to_time), $ends) END AS ends;

CREATE FRAGMENT doubts AS
to_clock <= $to_clock AND to_time < from_time AS is_backward,
    to_clock <= $to_clock AND regexp_replace(from_event, '/[0-9]+#[0-9]+$', '')
        <> regexp_replace(to_event, '/[0-9]+#[0-9]+$', '') AS is_shared;

CREATE FRAGMENT timing_figures AS
count(*) AS spans, count(*) FILTER (is_untimed) AS untimed,
    count(*) FILTER (is_backward) AS backward, count(*) FILTER (is_shared) AS across_sources;

CREATE FRAGMENT wait_figures AS
count(*) FILTER (outcome = 'granted') AS granted,
    count(*) FILTER (outcome = 'withdrawn') AS withdrawn,
    count(*) FILTER (outcome = 'waiting') AS waiting,
    sum(micros) / count(micros) / 1e6 AS mean_seconds, median(micros) / 1e6 AS median_seconds,
    quantile_cont(micros, 0.95) / 1e6 AS p95_seconds, max(micros) / 1e6 AS max_seconds,
    sum(micros_in_window) / 3.6e9 AS queued_hours;

CREATE FRAGMENT loss_figures AS
count(*) AS failed_attempts, sum(gpu_hours) AS gpu_hours_lost,
    sum(gpu_hours) / nullif(sum(sum(gpu_hours)) OVER (), 0) AS share;

CREATE FRAGMENT hit_figures AS
coalesce(sum(reads), 0)::BIGINT AS reads, sum(tokens)::BIGINT AS tokens,
    sum(hit_tokens)::BIGINT AS hit_tokens, sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio,
    coalesce(sum(uncounted), 0)::BIGINT AS reads_without_counts;

CREATE FRAGMENT size_figures AS
sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio, sum(hit_tokens)::BIGINT AS hit_tokens,
    sum(hit_blocks) / sum(asked) AS block_hit_ratio, sum(hit_blocks)::BIGINT AS hit_blocks,
    sum(evictions)::BIGINT AS evictions,
    CASE WHEN min(block_tokens) = max(block_tokens) THEN min(block_tokens) END AS block_tokens;
