"""Records the demo's outage, in a log that holds nothing else."""

import json

from fabriclog.producers.demo_cluster import Outage, demo_outage
from fabriclog.recorder import OWN_SOURCE, Recorder
from fabriclog.replay.checkpoints import Checkpoint
from fabriclog.schemas.errors import InvalidInput

_CHECKPOINT = "before-fault"


def record_demo(recorder: Recorder, seed: int) -> tuple[Outage, Checkpoint]:
    """Doing so again changes nothing, as the same seed gives the same ids."""
    outage = demo_outage(seed)
    known = []
    if recorder.exists:
        ours = {(event["source"], event["epoch"]) for event in outage.events}
        with recorder.at() as state:
            epochs = state.head.rows("SELECT source, epoch FROM store.frontier")
        if any(epoch not in ours and epoch[0] != OWN_SOURCE for epoch in epochs):
            raise InvalidInput(
                f"{recorder.log.location} holds other events, and the demo would mix with them: "
                "give it a new --home"
            )
        known = [each for each in recorder.checkpoints() if each.name == _CHECKPOINT]
    recorder.append_lines(map(json.dumps, outage.events), name="demo")
    before = f"clock:{outage.fault.clock - 1}"
    return outage, known[0] if known else recorder.create_checkpoint(_CHECKPOINT, before)
