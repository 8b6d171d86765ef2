-- Only what ever had a fault is of interest to the page.
SELECT resource, above, from_clock, to_clock FROM fails_with
WHERE above IN (SELECT resource FROM resolved_fault_history UNION SELECT resource FROM page_isolations)
