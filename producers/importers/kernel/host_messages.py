"""What the kernel says of the machine itself: crashes, memory, lock-ups and killed programs."""

import re
from functools import partial

from fabriclog.producers.importers.kernel.meanings import Symptom, host_symptom

# The UC bit of a machine-check bank's status register.
_UNCORRECTED_BIT = 1 << 61
# What a panic's reason says, and the label of the fault that the kernel reported just before.
_PANIC_CAUSES = {
    "machine check": "mce/uncorrected",
    "hard lockup": "lockup/hard",
    "softlockup": "lockup/soft",
    "rcu stall": "lockup/rcu_stall",
    "hung_task": "hung_task",
    "fatal exception": "panic/oops",
}
_SLURM_JOB = re.compile(r"slurm[^,\s]*?/job_([0-9]{1,10})(?![^/,\s])")
# systemd writes a uid's hyphens as underscores, and a static pod's uid has neither.
_POD = re.compile(r"kubepods[^,\s]*?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
# Jobs run inside the scheduler's or the container runtime's own unit, if it makes them no cgroups.
_SERVICE = re.compile(r"system\.slice/(?!slurm|pbs|docker|containerd|kubelet)([\w@.-]+\.service)")
_DAEMON = re.compile(
    r"export|^(systemd|sshd|rsyslogd|munged|chronyd|telegraf|fluent|nv-hostengine|nvidia-persist)"
)


def _panic(found: re.Match[str]) -> Symptom:
    reason = found.string.lower()
    after = next((label for words, label in _PANIC_CAUSES.items() if words in reason), None)
    return host_symptom("panic", "panic", "fatal", found.string, after=after)


def _oops(found: re.Match[str]) -> Symptom:
    """An oops: the kernel runs on, and is not to be trusted until it boots again."""
    is_numbered = "[#" in found[0]
    return host_symptom("panic", "oops", "degraded", found.string, is_echo=not is_numbered)


def memory_or_processor_error(
    kind: str, is_corrected: bool, message: str, *, dimm: str | None = None, is_echo: bool = False
) -> Symptom:
    """A fault of kind `mce` or `memory`. A corrected error is over as soon as it is told."""
    code, severity = ("corrected", "info") if is_corrected else ("uncorrected", "fatal")
    return host_symptom(
        kind,
        code,
        severity,
        message,
        of=dimm,
        is_echo=is_echo,
        is_momentary=is_corrected,
        attrs={"dimm": dimm},
    )


def _machine_check(found: re.Match[str]) -> Symptom:
    is_corrected = not int(found["status"], 16) & _UNCORRECTED_BIT
    return memory_or_processor_error("mce", is_corrected, found.string)


def _machine_check_in_words(found: re.Match[str]) -> Symptom:
    return memory_or_processor_error("mce", bool(found["corrected"]), found.string, is_echo=True)


def _edac(found: re.Match[str]) -> Symptom:
    dimm = re.search(r' on (?!unknown memory|any memory)([^(]+?)(?: \(|$)|label "(.+?)"', found[0])
    name = dimm and (dimm[1] or dimm[2])
    return memory_or_processor_error("memory", found[1].upper() == "CE", found.string, dimm=name)


def _poisoned_page(found: re.Match[str]) -> Symptom:
    return memory_or_processor_error("mce", False, found.string, is_echo=True)


def _out_of_memory(code: str, cgroups: str, process: str | None, is_echo: bool = False) -> Symptom:
    job = found[1] if (found := _SLURM_JOB.search(cgroups)) else None
    pod = found[1].replace("_", "-") if (found := _POD.search(cgroups)) else None
    found = _SERVICE.search(cgroups)
    service = found[1] if found and code == "cgroup" and not (job or pod) else None
    lacking = "its cgroup" if code == "cgroup" else "the host"
    return host_symptom(
        "oom",
        code,
        "app",
        f"{process or 'a process'} was killed, as {lacking} ran out of memory",
        of=f"job-{job}" if job else f"pod-{pod}" if pod else service or "unknown",
        is_echo=is_echo,
        is_momentary=True,
        attrs={"job": job, "pod": pod, "service": service, "process": process},
    )


def _oom_summary(found: re.Match[str]) -> Symptom:
    code = "cgroup" if found[1].upper() == "MEMCG" else "host"
    # `cpuset` is that of the task which asked for memory, and another may be the one killed.
    cgroups = " ".join(re.findall(r"(?:task|oom)_memcg=([^,]*)", found.string))
    task = re.search(r",task=(.*),pid=", found.string)
    return _out_of_memory(code, cgroups, task[1] if task else None)


def _oom_in_old_cgroup(found: re.Match[str]) -> Symptom:
    return _out_of_memory("cgroup", found[1], None)


def _oom_victim(found: re.Match[str]) -> Symptom:
    """A "Killed process" line.

    It names no cgroup. As a rule it follows a line that does, which the reader looks for.
    """
    return _out_of_memory("cgroup" if found[1] else "host", "", found[2], is_echo=True)


def _hard_lockup(found: re.Match[str]) -> Symptom:
    return host_symptom("lockup", "hard", "fatal", found.string)


def _stall(kind: str, code: str, severity: str, found: re.Match[str]) -> Symptom:
    attrs = {"process": found[1] if found.re.groups else None}
    return host_symptom(kind, code, severity, found.string, is_momentary=True, attrs=attrs)


def _trap(found: re.Match[str]) -> Symptom:
    process, code = found[1], found[2].lower().replace(" ", "_")
    attrs = {"process": process, "service": process if _DAEMON.search(process) else None}
    return host_symptom(
        "segfault", code, "app", found.string, of=process, is_momentary=True, attrs=attrs
    )


_soft_lockup = partial(_stall, "lockup", "soft", "degraded")
_rcu_stall = partial(_stall, "lockup", "rcu_stall", "degraded")
_hung_task = partial(_stall, "hung_task", "blocked", "app")

_HARDWARE_ERROR = r"(?:mce: )?\[Hardware Error\]: "
_STATUS = r"(?:0x)?(?P<status>[0-9a-f]{16})\b"
_WATCHDOG = r"(?:(?:NMI )?watchdog: )?"

# Each is matched at the start of a message, as a program chooses its own name, and so what some
# messages go on to say.
PATTERNS = (
    (r"(?:---\[ end )?Kernel panic - not syncing", _panic),
    (r"(?:Oops|Internal error|general protection fault|invalid opcode)\b.* \[#\d+\]", _oops),
    (r"(?:divide error|stack segment|double fault): \w+ \[#\d+\]", _oops),
    (r"BUG: (?:unable to handle|kernel NULL pointer dereference)|kernel BUG at ", _oops),
    (r"Unable to handle kernel (?:NULL pointer dereference|paging request)", _oops),
    (rf"{_HARDWARE_ERROR}CPU \d+: Machine Check\b.* Bank \d+: {_STATUS}", _machine_check),
    (rf"{_HARDWARE_ERROR}CPU:\d+ .*MC\d+_STATUS\[.*\]: {_STATUS}", _machine_check),
    (
        rf"{_HARDWARE_ERROR}(?:(?P<corrected>Machine check events logged|Corrected error)"
        r"|Uncorrected, software|System Fatal error)",
        _machine_check_in_words,
    ),
    (r"mce: Uncorrected hardware memory error", _poisoned_page),
    (r"(?:Memory failure|MCE): .*due to hardware memory corruption", _poisoned_page),
    (r"EDAC (?:\w+ )?MC\d+: (?:\d+ )?(CE|UE)\b.*", _edac),
    (r"oom-kill:constraint=CONSTRAINT_(\w+)", _oom_summary),
    (r"Task in (\S+) killed as a result of limit of", _oom_in_old_cgroup),
    (
        r"(Memory cgroup )?out of memory(?: \(\w+\))?: Kill(?:ed)? process \d+ \((.*?)\)(?= |,|$)",
        _oom_victim,
    ),
    (rf"{_WATCHDOG}(?:CPU ?\d+:? )?(?:Watchdog |self-)?detected hard LOCKUP", _hard_lockup),
    (rf"{_WATCHDOG}BUG: soft lockup - CPU#\d+ stuck(?:.*?\[(.+):\d+\])?", _soft_lockup),
    (r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stalls? on", _rcu_stall),
    (r"INFO: task (.{1,64}):\d+ blocked (?:in I/O wait )?for more than \d+ seconds", _hung_task),
    (r"(.{1,32}?)\[\d+\]: (segfault) at [0-9a-f]+ ip ", _trap),
    (r"(.{1,32}?)\[\d+\]: (unhandled exception): ", _trap),
    (r"traps: (.{1,32}?)\[\d+\] (?:trap )?([a-z][a-z0-9 ]{2,24}?)(?: fault)? ip:", _trap),
)
HINTS = (
    *("panic", r"\[#", "bug", "unable to handle", "hardware ", "edac ", "oom-kill", "task "),
    *("out of memory", "lockup", "rcu_", "segfault", "unhandled", "traps: "),
)
