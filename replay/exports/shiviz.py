"""A log for ShiViz, with a vector clock worked out for each event."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import quote

from fabriclog.replay.context import Context
from fabriclog.replay.exports.lines import keep_lines, window_events
from fabriclog.replay.window import Window
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import Epoch, split_id

_HEADER = "(?<host>\\S+) (?<clock>{.*})\\n(?<event>.*)\n\n"
_ENTRIES_MAX = 20_000_000
EVENTS_IT_LOADS = 10_000
"""ShiViz scans the whole text for each event, and takes minutes beyond this."""

# ShiViz keeps hosts in JavaScript objects, which have these names already.
_OF_EVERY_OBJECT = (
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"),
    *("toString", "valueOf", "__proto__", "__defineGetter__", "__defineSetter__"),
    *("__lookupGetter__", "__lookupSetter__"),
)

# A clock that breaks its rule must not put an event before its epoch's earlier ones.
_IN_ORDER = """
SELECT source, epoch, seq, causes, CASE type WHEN 'note' THEN text ELSE concat_ws(' ', type, text) END
FROM lines
ORDER BY max(clock) OVER (PARTITION BY source, epoch ORDER BY seq), source, epoch, seq
"""


def write_shiviz(context: Context, window: Window, path: Path) -> int:
    """ShiViz wants each host's events counted from 1 with no hole, so they are numbered anew."""
    snapshot, chosen = context.snapshot, window_events(window.start)
    counts = snapshot.rows(f"SELECT source, epoch, count(*) FROM {chosen} GROUP BY ALL")
    if (events := sum(row[2] for row in counts)) * max(len(counts), 100) > _ENTRIES_MAX:
        raise InvalidInput(
            f"{events:,} events of {len(counts):,} hosts are too many for vector clocks: "
            "narrow the window with --from and --to"
        )
    runs = Counter(source for source, _, _ in counts)
    hosts = {
        Epoch(source, epoch): quote(source, safe="@:")
        + (f"/{epoch}" if runs[source] > 1 or source in _OF_EVERY_OBJECT else "")
        for source, epoch, _ in counts
    }
    keep_lines(snapshot, chosen)
    seqs: dict[Epoch, list[int]] = defaultdict(list)
    vectors: dict[Epoch, list[dict[str, int]]] = defaultdict(lambda: [{}])
    with path.open("w", encoding="utf-8") as file:
        file.write(_HEADER)
        for source, number, seq, causes, text in snapshot.rows(_IN_ORDER):
            epoch = Epoch(source, number)
            vector = dict(vectors[epoch][-1])
            for cited_source, cited_epoch, cited_seq in map(split_id, causes):
                other = Epoch(cited_source, cited_epoch)
                for host, count in vectors[other][bisect_right(seqs[other], cited_seq)].items():
                    vector[host] = max(count, vector.get(host, 0))
            seqs[epoch].append(seq)
            vector[hosts[epoch]] = len(seqs[epoch])
            vectors[epoch].append(vector)
            words = "".join(c if c.isprintable() else " " for c in text).strip() or "note"
            file.write(f"{hosts[epoch]} {json.dumps(vector, separators=(',', ':'))}\n{words}\n")
    return events
