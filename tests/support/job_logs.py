"""Lines of a job's output and flight-recorder dumps, in the shapes that NCCL jobs print them."""

import json

DAY = "2026-03-02"
EPOCH = 1772445600  # 10:00:00 of that day


def step(number, clock=None):
    clock = clock or f"10:{number:02}:00"
    return (
        f" [{DAY} {clock}] iteration {number:8}/    5000 | consumed samples: {number * 64} | "
        "elapsed time per iteration (ms): 60000.0 | lm loss: 2.1E+00 |\n"
    )


def steps(first, last):
    return "".join(step(number) for number in range(first, last + 1))


def saved(number):
    return f"  successfully saved checkpoint from iteration {number:7} to /ckpt/llm\n"


def joined(world, each=4):
    """NCCL's lines as every rank joins the world. Local rank n has the GPU at 0000:1n:00."""
    return "".join(
        f"{host_of(r, each)}:{900 + r}:{950 + r} [{r % each}] NCCL INFO ncclCommInitRankConfig comm 0x55d0 "
        f"rank {r} nranks {world} cudaDev {r % each} nvmlDev {r % each} busId 1{r % each}000 "
        "commId 0x7f - Init COMPLETE\n"
        for r in range(world)
    )


def host_of(rank, each=4):
    return f"gpu{rank // each + 1:02}"


def c10(rank, message, clock="10:20:00"):
    return f"[rank{rank}]:[E302 {clock}.123456789 ProcessGroupNCCL.cpp:632] {message}\n"


def timed_out(rank, number=70, operation="ALLREDUCE", elements=1024, group="0(default_pg)"):
    member = rank if group.startswith("0") else rank % 4
    work = f"SeqNum={number}, OpType={operation}, NumelIn={elements}, NumelOut={elements}"
    caught = (
        f"[Rank {member}] Watchdog caught collective operation timeout: WorkNCCL({work}, "
        "Timeout(ms)=600000) ran for 600051 milliseconds before timing out."
    )
    tag = f"[PG ID 0 PG GUID {group} Rank {member}]"
    counts = f"last enqueued work: {number}, last completed work: {number - 1}"
    return (
        c10(rank, caught)
        + c10(
            rank,
            f"{tag}  failure detected by watchdog at work sequence id: {number} PG status: {counts}",
        )
        + c10(rank, f"{tag} To avoid data inconsistency, we are taking the entire process down.")
        + c10(rank, f"{tag} Process group watchdog thread terminated with exception: {caught}")
        + "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        + f"  what():  {tag} Process group watchdog thread terminated with exception: {caught}\n"
    )


def all_timed_out(world, but=(), **how):
    return "".join(timed_out(rank, **how) for rank in range(world) if rank not in but)


def dump_signal(rank, enqueued, completed):
    return c10(
        rank,
        f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout "
        f"from  rank 0 and we will try our best to dump the debug info. Last enqueued NCCL work: "
        f"{enqueued}, last completed NCCL work: {completed}.This is most likely caused by",
    )


def raised(exception, prefix=""):
    lines = (
        "Traceback (most recent call last):",
        '  File "train.py", line 7, in main',
        "    step()",
    )
    return "".join(f"{prefix}{line}\n" for line in (*lines, exception))


def uncaught(rank, exception):
    return raised(exception, f"[rank{rank}]: ")


def lost_peer(rank):
    return uncaught(
        rank,
        "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error",
    )


def agent(message, clock="10:20:05", pid=77):
    return f"E0302 {clock}.250000 {pid} torch/distributed/elastic/multiprocessing/api.py:874] {message}\n"


def failed(rank, code, each=4, clock="10:20:05", label=""):
    """torchrun's last words, when it saw this rank end first and stopped the others of its host."""
    first, pid = rank - rank % each, 70 + rank // each
    others = (other for other in range(first, first + each) if other != rank)
    text = "".join(
        agent(f"Sending process {900 + r} closing signal SIGTERM", clock, pid) for r in others
    )
    pick = (
        f"failed (exitcode: {code}) local_rank: {rank % each} (pid: {900 + rank}) of binary: python"
    )
    text += agent(pick, clock, pid) + raised(
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
    )
    text += f"""{"=" * 40}
train.py FAILED
{"-" * 40}
Failures:
  <NO_OTHER_FAILURES>
{"-" * 40}
Root Cause (first observed failure):
[0]:
  time      : {DAY}_{clock}
  host      : {host_of(rank, each)}.cluster.example
  rank      : {rank} (local_rank: {rank % each})
  exitcode  : {code} (pid: {900 + rank})
  error_file: <N/A>
  traceback : To enable traceback see the manual
{"=" * 40}
"""
    return "".join(label + line for line in text.splitlines(keepends=True))


def slurm(reason, clock="10:20:00", job=77):
    return f"slurmstepd: error: *** JOB {job} ON gpu01 CANCELLED AT {DAY}T{clock}{reason} ***\n"


def sacct(state="FAILED", nodes="gpu[01-02]", gpus=8, job=77):
    return (
        "JobID|Account|State|Submit|Start|End|NodeList|AllocTRES\n"
        f"{job}|a|{state}|{DAY}T09:59:00|{DAY}T09:59:30|{DAY}T10:20:30|{nodes}|gres/gpu={gpus}\n"
    )


def xid(host, bus, code=79, clock="10:10:02"):
    return f"{DAY}T{clock}+00:00 {host} kernel: NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=1, an error\n"


def dump(calls, members, backend="nccl"):
    """`calls` are a group, a number, an operation, whether it finished, and perhaps its second and size."""
    entries = []
    for record, (group, number, operation, is_finished, *more) in enumerate(calls):
        second, size = (*more, *(number, 8)[len(more) :])
        entries.append(
            {"record_id": record, "pg_id": int(group), "process_group": [group, ""]}
            | {"collective_seq_id": number, "profiling_name": f"{backend}:{operation}"}
            | {"time_created_ns": int((EPOCH + second) * 10**9), "retired": is_finished}
            | {"input_sizes": [[size]], "input_dtypes": ["Float"]}
            | {"state": "completed" if is_finished and backend == "nccl" else "scheduled"}
        )
    config = {group: {"ranks": str(list(ranks))} for group, ranks in members.items()}
    return json.dumps({"version": "2.10", "pg_config": config, "entries": entries})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder
