"""A hook that a scheduler runs when a job starts and ends, such as Slurm's prolog and epilog.

    token=$(python examples/scheduler_hook.py start train-70b node-3/gpu0 node-3/gpu1)
    python examples/scheduler_hook.py end train-70b --reason completed --after "$token"

Each run prints a token. Whoever passes it on as a cause, the job or the next hook, is on record
as having acted after that event. While the log is away, events are spooled and the next run sends
them, so an outage of the log never fails a job.
"""

import argparse
import os
from pathlib import Path

import fabriclog


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Record a job's start or end.")
    parser.add_argument("--home", type=Path, default=os.environ.get("FABRICLOG_HOME", ".fabriclog"))
    parser.add_argument("moment", choices=["start", "end"])
    parser.add_argument("job")
    parser.add_argument("gpus", nargs="*", help="with start: the GPUs that the job was given")
    parser.add_argument("--tenant")
    parser.add_argument("--reason", help="with end: why the job ended")
    parser.add_argument("--after", metavar="TOKEN", help="what this follows from")
    return parser.parse_args()


def main() -> None:
    hook = parse_arguments()
    with fabriclog.producer(
        "sched", home=hook.home, state_dir=hook.home / "hook-state", when_full="drop"
    ) as events:
        if hook.moment == "start":
            event = events.allocation_granted(
                hook.job,
                [{"resource": gpu, "gpu_milli": 1000} for gpu in hook.gpus],
                job=hook.job,
                tenant=hook.tenant,
                causes=hook.after,
            )
        else:
            event = events.allocation_released(hook.job, reason=hook.reason, causes=hook.after)
        print(events.token(event))


if __name__ == "__main__":
    main()
