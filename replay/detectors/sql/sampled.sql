SELECT DISTINCT resource FROM metric_events AS m
WHERE effective AND list_contains($gauges, name) AND in_focus(m.resource)
