"""`demo`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fabriclog.cli.options import Home, LogUrl, open_recorder
from fabriclog.cli.output import heading, say
from fabriclog.cli.replay_commands import print_steps
from fabriclog.cli.state_screen import print_state
from fabriclog.cli.units import count

_DEMO_HOME = Path(".fabriclog-demo")


def demo(
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another outage.")] = 1,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Record a small outage on a cluster whose clocks disagree, and walk through it.

    It writes to ./.fabriclog-demo unless given a home, and never to a log with other events.

    Example: fabriclog demo
    """
    from fabriclog.demo import record_demo

    home = home or Path(os.environ.get("FABRICLOG_HOME") or _DEMO_HOME)
    with open_recorder(home, log, create=True) as recorder:
        outage, checkpoint = record_demo(recorder, seed)
        with recorder.at(outage.fault) as state:
            heading("1. A GPU falls off the bus. This is the cluster at that very event.")
            say()
            print_state(state, state.overview(limit=4))
            say()
        with recorder.at(outage.restart) as state:
            heading("2. What followed, in logical order. Look at the times: they run backwards.")
            say()
            print_steps(state, state.replay(f"checkpoint:{checkpoint.name}"))
            say()
            order = state.order(outage.fault, outage.release)
            heading("3. By the wall clocks, the job ended before its GPU failed. The causes say:")
            say()
            say(f"{order.a} (the fault) happened {order.relation} {order.b} (the release).")
            say(f"Evidence is {order.evidence}: {order.reason}.")
            say()
        verdict = recorder.verify_checkpoint(checkpoint.name)
        heading("4. A checkpoint names the events before the fault. Folded again from nothing:")
        say()
        say(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.message}")
        say()
    heading(f"The demo's {count(len(outage.events), 'event')} stay in {home}. Try:")
    say()
    say(f"export FABRICLOG_HOME={shlex.quote(str(home))}")
    say(f"fabriclog state --at '{outage.fault}' --job {outage.job}")
    say(f"fabriclog diff checkpoint:{checkpoint.name} head")
    say('fabriclog sql "SELECT job, resource, from_time, to_time FROM allocation_history"')
    if not verdict.ok:
        raise typer.Exit(1)
