"""The logical clock: how events get their seqs, clocks and causes."""
