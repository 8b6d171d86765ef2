"""What a flush does in each state: the table of docs/producer.md, and the waits before it."""

import pytest

from fabriclog.producers.live.link_state import FlushOutcome, FlushPhase, LinkState, flush_outcome

# Where the events are, whether the spool takes more, and the link. Then a column for each phase.
TABLE = """
                             WAITING    PAST_GRACE  REFUSED    STOPPED
log     spools    UP         DELIVERED  DELIVERED   DELIVERED  DELIVERED
log     spools    STALLED    DELIVERED  DELIVERED   DELIVERED  DELIVERED
log     no-spool  FAILED     DELIVERED  DELIVERED   DELIVERED  DELIVERED
spool   spools    UP         WAIT       WAIT        WAIT       SPOOLED
spool   spools    STALLED    WAIT       SPOOLED     SPOOLED    SPOOLED
spool   spools    FAILED     WAIT       SPOOLED     SPOOLED    SPOOLED
spool   no-spool  FAILED     WAIT       SPOOLED     SPOOLED    SPOOLED
memory  spools    UP         WAIT       WAIT        WAIT       IN_MEMORY
memory  spools    STALLED    WAIT       WAIT        WAIT       IN_MEMORY
memory  spools    FAILED     WAIT       WAIT        WAIT       IN_MEMORY
memory  no-spool  UP         WAIT       WAIT        WAIT       IN_MEMORY
memory  no-spool  STALLED    WAIT       WAIT        WAIT       IN_MEMORY
memory  no-spool  FAILED     WAIT       WAIT        IN_MEMORY  IN_MEMORY
both    spools    FAILED     WAIT       WAIT        WAIT       IN_MEMORY
both    no-spool  FAILED     WAIT       WAIT        IN_MEMORY  IN_MEMORY
"""
PHASES, *ROWS = map(str.split, TABLE.strip().splitlines())


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row[:3]))
def test_a_flush_ends_as_the_table_says(row):
    place, spool, link, *expected = row

    outcomes = [
        flush_outcome(
            LinkState[link],
            FlushPhase[phase],
            in_memory=place in ("memory", "both"),
            in_spool=place in ("spool", "both"),
            can_spool=spool == "spools",
        )
        for phase in PHASES
    ]

    assert outcomes == [FlushOutcome[name] for name in expected]
