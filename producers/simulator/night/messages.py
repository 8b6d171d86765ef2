"""What Linux and its drivers print. Each function gives the lines of one burst."""

from random import Random
from uuid import UUID
from zlib import crc32

from fabriclog.producers.simulator.night.records import Job

GPU_ADDRESSES = tuple(f"0000:{bus}:00" for bus in ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db"))
IB_PORTS = range(4)
NFS_SERVER = "home01"

_IB_BUSES = (0x1A, 0x3C, 0x9C, 0xBC)
_NO_PROCESS = "pid='<unknown>', name=<unknown>"
_LUSTRE_CLIENT = "osc-ffff9a4c8d3e7000"


def _process(job: Job | None, gpu: int) -> str:
    """Names the process on a GPU as an Xid line does."""
    return f"pid={_pid(job, gpu)}, name=python3" if job else _NO_PROCESS


def gpu_identity(host: str, gpu: int) -> list[str]:
    """Gives the lines that come once a boot, ahead of a GPU's first Xid."""
    rng = Random(f"{host}/{gpu}")
    return [
        f"NVRM: GPU at PCI:{GPU_ADDRESSES[gpu]}: GPU-{UUID(int=rng.getrandbits(128))}",
        f"NVRM: GPU Board Serial Number: 165{rng.randrange(10**10):010}",
    ]


def xid(rng: Random, code: int, gpu: int, job: Job | None) -> list[str]:
    address, sender = GPU_ADDRESSES[gpu], _process(job, gpu)
    if code in (13, 63, 74, 79):
        sender = _NO_PROCESS
    lines = [
        f"NVRM: Xid (PCI:{address}): {code}, {sender}, {text}"
        for text in _xid_texts(rng, code, gpu)
    ]
    if code == 79:
        lines.append(f"NVRM: GPU {address}.0: GPU has fallen off the bus.")
    return lines


def _xid_texts(rng: Random, code: int, gpu: int) -> list[str]:
    unit = f"(GPC {rng.randrange(8)}, TPC {rng.randrange(9)}, SM {rng.randrange(2)})"
    texts = {
        13: [
            f"Graphics SM Warp Exception on {unit}: Out Of Range Address",
            f"Graphics SM Global Exception on {unit}: Multiple Warp Errors",
            "Graphics Exception: ESR 0x51c730=0xc01000e 0x51c734=0x24 0x51c728=0x1f81fb60 "
            "0x51c72c=0x1174",
        ],
        31: [
            "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_3 faulted @ "
            f"0x7f{rng.randrange(256):02x}_{rng.randrange(2**20):05x}000. "
            "Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ"
        ],
        43: ["Ch 00000008"],
        45: [f"Ch {channel:08x}" for channel in range(8, 8 + rng.randint(1, 3))],
        48: [
            "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer "
            f"at partition {rng.randrange(10)}, subpartition {rng.randrange(4)}."
        ],
        63: [
            f"Row Remapper: New row (0x{rng.getrandbits(36):016x}) marked for remapping, "
            "reset gpu to activate."
        ],
        74: [
            f"NVLink: fatal error detected on link {rng.randrange(18)}"
            "(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)"
        ],
        79: ["GPU has fallen off the bus."],
        94: ["Contained: CE User Channel (0x9). RST: No, D-RST: No"],
        95: ["Uncontained: FBHUB. RST: Yes, D-RST: No"],
        119: [
            f"Timeout after 6s of waiting for RPC response from GPU{gpu} GSP! "
            "Expected function 76 (GSP_RM_CONTROL) (0x20803032 0x58c)."
        ],
        154: ["GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"],
    }
    return texts[code]


def nvswitch_links_lost(rng: Random) -> list[str]:
    lines = []
    for switch in sorted(rng.sample(range(4), rng.randint(2, 4))):
        lead = f"nvidia-nvswitch{switch}: SXid (PCI:0000:0{5 + switch}:00.0): 20034"
        for link in rng.sample(range(64), 2):
            lines += [
                f"{lead}, Fatal, Link {link} LTSSM Fault Up",
                f"{lead}, Severity 1 Engine instance {link} Sub-engine instance 00",
                f"{lead}, Data {{0x10000000, 0x10000000{', 0x00000000' * 7}}}",
            ]
    return lines


def gpu_fails_to_start(gpu: int) -> list[str]:
    lead = f"NVRM: GPU {GPU_ADDRESSES[gpu]}.0:"
    return [
        f"{lead} RmInitAdapter failed! (0x22:0x56:762)",
        f"{lead} rm_init_adapter failed, device minor number {gpu}",
    ]


def ib_link(port: int, *, is_up: bool, names_ports: bool) -> list[str]:
    """Reports a link's change, by its RDMA port or by its network interface."""
    bus = _IB_BUSES[port]
    device = f"mlx5_core 0000:{bus:02x}:00.0"
    if names_ports:
        states = ("INIT", "ACTIVE") if is_up else ("DOWN",)
        return [f"{device} mlx5_{port}: Port: 1 Link {state}" for state in states]
    return [f"{device} ibp{bus}s0: Link {'up' if is_up else 'down'}"]


def spare_ethernet_link(*, is_up: bool) -> list[str]:
    return [f"mlx5_core 0000:53:00.1 enp83s0f1np1: Link {'up' if is_up else 'down'}"]


def fatal_machine_check(rng: Random) -> list[str]:
    cpu, bank = rng.randrange(96), rng.randrange(13, 21)
    return [
        f"mce: [Hardware Error]: CPU {cpu}: Machine Check Exception: 5 Bank {bank}: be00000001010091",
        "mce: [Hardware Error]: RIP !INEXACT! 10:<ffffffff9a4b1c2e> {intel_idle+0x5e/0xb0}",
        f"mce: [Hardware Error]: TSC {rng.getrandbits(52):x} ADDR {rng.getrandbits(34):x}c0 MISC 86",
        "mce: [Hardware Error]: Machine check: Processor context corrupt",
        "Kernel panic - not syncing: Fatal machine check",
    ]


def kernel_oops(rng: Random) -> list[str]:
    return [
        f"BUG: kernel NULL pointer dereference, address: {8 * rng.randrange(64):016x}",
        "#PF: supervisor read access in kernel mode",
        "Oops: 0000 [#1] PREEMPT SMP NOPTI",
        "Kernel panic - not syncing: Fatal exception in interrupt",
    ]


def soft_lockup(cpu: int, seconds: int) -> list[str]:
    return [
        f"watchdog: BUG: soft lockup - CPU#{cpu} stuck for {seconds}s! [kworker/{cpu}:1:{cpu + 900}]"
    ]


def hard_lockup(cpu: int) -> list[str]:
    return [f"watchdog: Watchdog detected hard LOCKUP on cpu {cpu}"]


def oom_kill(job: Job, gpu: int, gpus_on_host: int) -> list[str]:
    pid, limit_kb = _pid(job, gpu), gpus_on_host * 200 * 2**20
    group = f"/system.slice/slurmstepd.scope/job_{job.number}"
    return [
        "python3 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        f"memory: usage {limit_kb}kB, limit {limit_kb}kB, failcnt {pid % 9000}",
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=task_0,mems_allowed=0-1,"
        f"oom_memcg={group},task_memcg={group}/step_0/user/task_0,task=python3,pid={pid},"
        f"uid={job.uid}",
        f"Memory cgroup out of memory: Killed process {pid} (python3) total-vm:{2 * limit_kb}kB, "
        f"anon-rss:{limit_kb - 81_920}kB, file-rss:71680kB, shmem-rss:10240kB, UID:{job.uid} "
        "pgtables:412300kB oom_score_adj:0",
    ]


def hung_task(job: Job) -> list[str]:
    return [
        f"INFO: task python3:{_pid(job, 0)} blocked for more than 122 seconds.",
        '"echo 0 > /proc/sys/kernel/hung_task_timeout_secs" disables this message.',
    ]


def lustre_target(number: int) -> str:
    return f"scratch-OST{number:04x}"


def lustre_lost(number: int) -> list[str]:
    target = lustre_target(number)
    return [
        f"Lustre: {target}-{_LUSTRE_CLIENT}: Connection to {target} (at {_nid(number)}) was lost; "
        "in progress operations using this service will wait for recovery to complete"
    ]


def lustre_evicted(number: int) -> list[str]:
    target = lustre_target(number)
    return [
        f"LustreError: 167-0: {target}-{_LUSTRE_CLIENT}: This client was evicted by {target}; "
        "in progress operations using this service will fail."
    ]


def lustre_restored(number: int) -> list[str]:
    nid = _nid(number)
    return [
        f"Lustre: {lustre_target(number)}-{_LUSTRE_CLIENT}: Connection restored to {nid} (at {nid})"
    ]


def nfs_server(*, answers: bool) -> list[str]:
    return [f"nfs: server {NFS_SERVER} {'OK' if answers else 'not responding, still trying'}"]


def corrected_memory_error(rng: Random) -> list[str]:
    socket, channel = rng.randrange(2), rng.randrange(2)
    return [
        "mce: [Hardware Error]: Machine check events logged",
        f"EDAC MC{4 * socket}: 1 CE memory read error on CPU_SrcID#{socket}_MC#0_Chan#{channel}_DIMM#0 "
        f"(channel:{channel} slot:0 page:0x{rng.getrandbits(28):x} offset:0x140 grain:32 syndrome:0x0)",
    ]


def corrected_pcie_error(gpu: int) -> list[str]:
    device = f"{GPU_ADDRESSES[gpu]}.0"
    return [
        f"pcieport 0000:15:01.0: AER: Corrected error received: {device}",
        f"nvidia {device}: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
        f"nvidia {device}:   device [10de:2330] error status/mask=00000001/0000a000",
        f"nvidia {device}:    [ 0] RxErr",
    ]


def boot(release: str) -> list[str]:
    return [
        f"Linux version {release} (buildd@builder) (x86_64-linux-gnu-gcc-13 13.3.0) #1 SMP",
        f"Command line: BOOT_IMAGE=/vmlinuz-{release} root=/dev/md0 ro iommu=pt",
    ]


def drivers_loaded() -> list[str]:
    return [
        "nvidia: loading out-of-tree module taints kernel.",
        "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.163.01",
        *(f"mlx5_core 0000:{bus:02x}:00.0: firmware version: 28.43.1014" for bus in _IB_BUSES),
        "Lustre: Mounted scratch-client",
    ]


def chatter(rng: Random) -> list[str]:
    pid, took = rng.randrange(3000, 4_000_000), rng.randrange(2500, 6000)
    lines = (
        f"perf: interrupt took too long ({took} > {took - 9}), lowering "
        f"kernel.perf_event_max_sample_rate to {200_000_000 // took // 250 * 250}",
        f"hrtimer: interrupt took {took * 7} ns",
        "workqueue: drain_vmap_area_work hogged CPU for >10000us 4 times, "
        "consider switching to WQ_UNBOUND",
        f"nhc ({pid}): drop_caches: 3",
        f"loop{rng.randrange(8)}: detected capacity change from 0 to {took * 4096}",
        "TCP: request_sock_TCP: Possible SYN flooding on port 0.0.0.0:29500. Sending cookies.",
        "process 'python3' launched '/bin/sh' with NULL argv: empty string added",
        "nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context, "
        "skipping further processing",
    )
    return [rng.choice(lines)]


def _pid(job: Job, gpu: int) -> int:
    return 3000 + crc32(job.id.encode()) % 4_000_000 + gpu


def _nid(number: int) -> str:
    return f"10.40.0.{11 + number // 4}@tcp"
