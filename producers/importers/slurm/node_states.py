"""What the state and the reason of a Slurm node mean."""

import re

# The first of these that a state holds gives its kind and severity. `*` is "not responding".
_MEANINGS = (
    ("DOWN|DWN", "down", "fatal"),
    (r"\*|NO_RESPOND|NOT_RESPONDING", "not_responding", "fatal"),
    ("FAILG|FAILING", "failing", "degraded"),
    ("FAIL", "failing", "fatal"),
    ("DRAIN|DRNG|INVAL", "drain", "degraded"),
    (r"MAINT|\$", "maintenance", "info"),
    ("BOOT|@", "reboot", "info"),
    ("", "out_of_service", "info"),
)
# The reasons that slurmctld and slurmd give. Their user is SlurmUser, which is root by default.
_SLURMS_OWN_REASON = re.compile(
    r"not responding|node unexpectedly rebooted|kill task failed|(?:pro|epi)log (?:error|failure)"
    r"|low (?:realmemory|cpus|tmpdisk|socket\*core)|gres/\S+ (?:count|gres|autodetect)"
    r"|resumetimeout reached|batch job complete failure|duplicate jobid|slurmdspooldir is full"
    r"|.*reboot (?:issued|timed out)"
)


def meaning_of(state: str, reason: str) -> tuple[str, str]:
    """An event's kind and severity. A node that is down or silent by plan has not failed."""
    if _is_planned_reboot(state, reason):
        return "reboot", "info"
    # A node can also be taken out for a cause of its own while a reservation covers it.
    is_out = re.search("DOWN|DWN|DRAIN|DRNG|FAIL|INVAL", state)
    has_own_cause = is_out and reason not in ("", "not responding")
    if re.search(r"MAINT|\$", state) and not has_own_cause:
        return "maintenance", "info"
    return _meaning_of_state(state)


def _meaning_of_state(state: str) -> tuple[str, str]:
    return next(one[1:] for one in _MEANINGS if re.search(one[0], state))


def is_operators(user: str, state: str, reason: str) -> bool:
    """Whether a person put the node in this state, and not Slurm by itself."""
    if user in ("", "slurm") or _SLURMS_OWN_REASON.match(reason):
        return False
    return _meaning_of_state(state)[0] != "not_responding"


def _is_planned_reboot(state: str, reason: str) -> bool:
    """Whether the node reboots on request. `^` in a state is a reboot that was issued."""
    if "reboot timed out" in reason or "unexpectedly" in reason:
        return False
    if re.search(r"\^|REBOOT_ISSUED|^(?:RE)?BOOT", state) or reason.endswith("reboot issued"):
        return True
    return reason.startswith(("reboot asap", "reboot requested")) and "*" not in state
