SELECT source, from_clock, to_clock FROM cut_offs ORDER BY ALL
