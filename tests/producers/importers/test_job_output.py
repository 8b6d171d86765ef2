"""Which rank a job's output and dumps blame, and what is kept of them."""

import json

import pytest

from fabriclog.producers.importers.files import find_files, read_files
from fabriclog.producers.importers.format import ImportContext
from fabriclog.producers.importers.options import read_options
from fabriclog.producers.importers.scratch import scratch_database
from fabriclog.producers.importers.training import job_events, job_output
from fabriclog.producers.importers.training.output_reader import OutputReader
from support import job_logs as log
from support.job_logs import (
    all_timed_out,
    failed,
    joined,
    lost_peer,
    raised,
    slurm,
    steps,
    uncaught,
)

START = joined(8) + steps(1, 10)
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BAD = "ValueError: bad batch"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
WORKER = "(Worker_TP{0} pid=50{0}) ERROR 03-02 10:10:00 [multiproc_executor.py:596] "
WORKERS = "".join(
    f"(Worker_TP{n} pid=50{n}) INFO 03-02 10:00:00 [gpu.py:1] Loaded\n" for n in range(4)
)
ENGINE_DEAD = (
    "(EngineCore_DP0 pid=400) ERROR 03-02 10:10:12 [multiproc_executor.py:149] Worker proc "
    "VllmWorker-0 died unexpectedly, shutting down executor.\n"
    + raised("vllm.v1.engine.exceptions.EngineDeadError: EngineCore died", "(APIServer pid=1) ")
)


def events(tmp_path, files, job="j"):
    log.write(tmp_path, {"job.out": files} if isinstance(files, str) else files)
    options = read_options(job_output.FORMAT.options, job=job, observed_at="2026-03-03")
    with scratch_database() as scratch:
        reading = read_files(
            find_files([str(tmp_path)]), None, options, None, lambda *_: None, scratch
        )
    [parsed] = reading.files.values()
    return [draft.event for draft in job_events.relate(parsed, ImportContext(options))]


def diagnosis(tmp_path, files):
    """How the last attempt ended, and what is blamed for it. A `!` marks what is stated."""
    found = events(tmp_path, files)
    [*_, release] = (event for event in found if event["type"] == "allocation.released")
    blamed = [
        f"{event['resource']} {event['code']}"
        + {"stated": "!", "inferred": "", "possible": "?"}[event["attrs"]["basis"]]
        for event in found
        if event["type"] == "fault.raised" and event["attrs"]["allocation"] == release["allocation"]
    ]
    echoes = [each for each in blamed if each.endswith(("waited", "lost_peer"))]
    return f"{release['reason']}: {', '.join([each for each in blamed if each not in echoes] or echoes)}"


def no_answer(host, pid, peer):
    return (
        f"{host}:{pid}:1 [0] transport/net_ib.cc:2458 NCCL WARN NET/IB: Got completion from peer "
        f"{peer}<4711> with status=12 opcode=0 len=0 vendor err 129 (Recv) hca mlx5_1\n"
    )


def old_timeouts(*members):
    """Before PyTorch 2.2, with no global rank."""
    return "".join(log.timed_out(n).partition("\n")[0].partition("]:")[2] + "\n" for n in members)


def gloo_timeout(rank, call):
    text = uncaught(rank, "RuntimeError: Timed out waiting 10000ms for recv operation to complete")
    return text.replace(" in main", f" in {call}")


OUTPUTS = {
    "a hang, where torchrun names a victim": (
        START + all_timed_out(8, but=[5]) + failed(0, -6) + failed(6, -6),
        "FAILED: rank-5 silent",
    ),
    "a dump signal with a counter that is short": (
        START + all_timed_out(8, but=[5]) + log.dump_signal(5, 69, 69),
        "FAILED: rank-5 never_issued!",
    ),
    "a counter of the default group, when another group timed out": (
        START + all_timed_out(8, but=[5], group="37(DP)") + log.dump_signal(5, 3, 3),
        "FAILED: rank-5 silent",
    ),
    "a rank that got the signal inside the collective": (
        START + all_timed_out(8, but=[2, 5]) + log.dump_signal(2, 70, 69),
        "FAILED: rank-5 silent",
    ),
    "every rank entered": (START + all_timed_out(8), "FAILED: job-j waited"),
    "only one host's output": (
        "using world size: 8, data-parallel size: 8\n" + all_timed_out(4),
        "FAILED: job-j waited",
    ),
    "too many are silent": (START + all_timed_out(8, but=[1, 2, 5]), "FAILED: job-j waited"),
    "a whole host is silent": (
        joined(8, each=2) + all_timed_out(8, but=[4, 5]),
        "FAILED: rank-4 silent, rank-5 silent",
    ),
    "another collective": (
        START + all_timed_out(8, but=[3]) + log.timed_out(3, operation="BROADCAST"),
        "FAILED: rank-3 mismatch",
    ),
    "other sizes": (
        START + all_timed_out(8, but=[3]) + log.timed_out(3, elements=1),
        "FAILED: rank-3 mismatch",
    ),
    "the same number in another group": (
        START + all_timed_out(8, but=[3]) + log.timed_out(3, elements=1, group="9(TP)"),
        "FAILED: job-j waited",
    ),
    "ranks within a group are not the job's": (
        START + all_timed_out(8, but=[1], group="9(TP)"),
        "FAILED: rank-1 silent",
    ),
    "one traceback ends in another call": (
        "".join(
            gloo_timeout(rank, "broadcast" if rank == 2 else "all_reduce") for rank in range(4)
        ),
        "FAILED: rank-2 mismatch",
    ),
    "a pipeline's last stage waits in another call": (
        "".join(gloo_timeout(rank, "recv" if rank else "all_reduce") for rank in range(4)),
        "FAILED: job-j waited",
    ),
    "a logged exception between quick steps": (
        "2026-03-02 10:00:00,100 ERROR skipping a shard\n"
        + raised("OSError: slow shard")
        + "".join(f"2026-03-02 10:00:00,{n}00 INFO step {n} | loss 1.0\n" for n in (2, 3, 4)),
        "its output stops: ",
    ),
    "victims print first": (
        START + lost_peer(0) + failed(0, 1) + uncaught(6, OOM) + failed(6, 1),
        "FAILED: rank-6 cuda_out_of_memory!",
    ),
    "two break, and the GPU's error leads": (
        START + uncaught(1, "RuntimeError: CUDA error: unknown error") + uncaught(6, ECC),
        "FAILED: rank-6 ecc!, rank-1 cuda_error!",
    ),
    "an error inside the watchdog": (
        START
        + log.c10(
            2, f"[PG 1 Rank 0] Process group watchdog thread terminated with exception: {ECC[14:]}"
        ),
        "FAILED: rank-2 ecc!",
    ),
    "a CUDA error after the timeout": (
        START + all_timed_out(8, but=[5]) + uncaught(1, "RuntimeError: CUDA error: unknown error"),
        "FAILED: rank-5 silent",
    ),
    "every rank raises": (
        START + "".join(uncaught(rank, "KeyError: 'lr'") for rank in range(8)),
        "FAILED: job-j exception!",
    ),
    "a reset that is not the collective's": (
        START + uncaught(3, "ConnectionResetError: [Errno 104] Connection reset by peer"),
        "FAILED: rank-3 exception!",
    ),
    "a wrapper around a lost peer": (
        START
        + lost_peer(0)
        + "[rank0]: The above exception was the direct cause of the following exception:\n"
        + uncaught(0, "TrainerFailed: step 11")
        + failed(7, -9),
        "FAILED: rank-7 killed!",
    ),
    "an exception with a name of its own": (
        START + uncaught(4, "data.shards.BadShard: 17"),
        "FAILED: rank-4 exception!",
    ),
    "a segfault": (START + failed(2, -11), "FAILED: rank-2 crashed!"),
    "an OOM kill": (
        START + failed(2, -9) + "slurmstepd: error: Detected 1 oom_kill event in StepId=77.0.\n",
        "FAILED: rank-2 out_of_memory!",
    ),
    "an exit whose output is elsewhere": (failed(2, 1), "FAILED: job-j failed"),
    "no rank prefix before the group is made": (
        raised("FileNotFoundError: vocab.json") + failed(2, 1),
        "FAILED: rank-2 exception",
    ),
    "labels of srun, and local ranks": (
        "0: [default0]:"
        + log.step(1)
        + raised("ValueError: nan", "1: [default2]:")
        + failed(6, 1, label="1: "),
        "FAILED: rank-6 exception!",
    ),
    "torchtitan's role is called rank": (
        raised("ValueError: nan", "[rank1]:[rank5]: "),
        "FAILED: rank-5 exception!",
    ),
    "srun starts the ranks itself": (
        "0: " + log.step(1) + "srun: error: gpu02: task 5: Segmentation fault (core dumped)\n",
        "FAILED: rank-5 crashed!",
    ),
    "a caught exception": (
        steps(1, 3) + raised("OSError: slow shard") + steps(4, 9),
        "its output stops: ",
    ),
    "a caught exception, and then a kill": (
        {
            "job.out": START + failed(2, -9),
            "logs/run_abcd1234/attempt_0/0/stderr.log": raised("OSError: slow shard"),
        },
        "FAILED: rank-2 killed!",
    ),
    "noise at a good end": (
        START
        + "[after training is done] datetime: 2026-03-02 10:11:00\n"
        + "gpu01:900:1 [0] misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer\n"
        + "Exception ignored in: <function _Iter.__del__>\n"
        + raised("AssertionError: can only test a child process"),
        "COMPLETED: ",
    ),
    "advice is no error": (
        START + "If you see CUDA out of memory, lower the batch size\n",
        "its output stops: ",
    ),
    "a time limit, and its teardown": (
        START
        + lost_peer(1)
        + slurm(" DUE TO TIME LIMIT", "10:10:30")
        + failed(2, -9, clock="10:10:50"),
        "TIMEOUT: job-j time_limit!",
    ),
    "a kill long before the time limit": (
        START + failed(2, -9) + slurm(" DUE TO TIME LIMIT", "14:00:00"),
        "TIMEOUT: rank-2 killed!, job-j time_limit!",
    ),
    "a cancellation": (START + slurm(""), "CANCELLED: job-j cancelled!"),
    "a preemption": (START + slurm(" DUE TO PREEMPTION"), "PREEMPTED: job-j preempted!"),
    "a node's failure": (
        START
        + "srun: error: Node failure on gpu02\n"
        + slurm(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG"),
        "NODE_FAIL: gpu02 node_failure!",
    ),
    "the banner's host is not the failed one": (
        START + slurm(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG"),
        "NODE_FAIL: job-j node_failure!",
    ),
    "a restart that works": (
        START
        + uncaught(3, "KeyError: 1")
        + log.agent("failed (exitcode: 1) local_rank: 3 (pid: 903)", "10:10:05")
        + steps(11, 14)
        + "Training completed\n",
        "COMPLETED: ",
    ),
    "a restart that fails elsewhere": (
        START
        + uncaught(3, "KeyError: 1")
        + log.agent("failed (exitcode: 1) local_rank: 3 (pid: 803)", "10:10:05", 70)
        + failed(1, -9),
        "FAILED: rank-1 killed!",
    ),
    "buffered steps after the end": (
        uncaught(3, "KeyError: 1") + failed(3, 1) + steps(1, 10),
        "FAILED: rank-3 exception!",
    ),
    "a peer that several hosts cannot reach": (
        joined(12) + no_answer("gpu01", 900, "10.0.0.3") + no_answer("gpu02", 904, "10.0.0.3"),
        "FAILED: job-j unreachable",
    ),
    "an adapter's own error": (
        START
        + "gpu02:905:1 [1] net_ib.cc:113 NCCL WARN NET/IB : mlx5_1:1 async fatal event: catastrophic\n"
        + no_answer("gpu01", 900, "10.0.0.2"),
        "FAILED: rank-5 adapter_error!",
    ),
    "vLLM reports a victim's death": (
        WORKERS + raised(OOM, WORKER.format(2)) + ENGINE_DEAD,
        "FAILED: rank-2 cuda_out_of_memory",
    ),
    "vLLM's worker dies without a word": (WORKERS + ENGINE_DEAD, "FAILED: rank-0 killed"),
    "vLLM refuses a request and serves on": (
        WORKERS
        + raised("ValueError: too long", "(APIServer pid=1) ")
        + '(APIServer pid=1) INFO: 127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 200 OK\n' * 2,
        "its output stops: ",
    ),
    "an old watchdog's rank is within its group": (
        START
        + f"[E ProcessGroupNCCL.cpp:916] [Rank 1] NCCL watchdog thread terminated with exception: {ECC}\n"
        + failed(5, -6),
        "FAILED: rank-5 ecc",
    ),
    "old timeouts of one group": (old_timeouts(0, 1, 3), "FAILED: rank-2 silent"),
    "old timeouts of two groups": (
        START + old_timeouts(0, 1, 2, 3, 0, 2, 3),
        "FAILED: job-j waited",
    ),
    "a requeue that fails before its first step": (
        joined(8)
        + slurm(" DUE TO NODE FAILURE")
        + joined(8)
        + uncaught(3, OOM)
        + failed(3, 1, clock="12:00:00"),
        "FAILED: rank-3 cuda_out_of_memory!",
    ),
    "a second torchrun, an hour later": (
        failed(2, -9) + uncaught(5, BAD) + failed(5, 1, clock="11:40:00"),
        "FAILED: rank-5 exception!",
    ),
    "a preemption in one file, and work after it in another": (
        {
            "job.err": slurm(" DUE TO PREEMPTION", "10:01:00"),
            "job.out": steps(1, 20) + "Training completed\n",
        },
        "COMPLETED: ",
    ),
    "the culprit aborts too": (
        START + all_timed_out(8, but=[5]) + log.dump_signal(5, 69, 69) + failed(5, -6),
        "FAILED: rank-5 never_issued!",
    ),
    "an exception with no prefix, before the timeouts": (
        START + raised(BAD) + all_timed_out(8, but=[5]) + failed(5, 1),
        "FAILED: rank-5 exception",
    ),
    "the batch script says that all is done": (
        START + raised(OOM) + "Training finished\n",
        "FAILED: job-j cuda_out_of_memory",
    ),
    "an epoch's end is not the job's": (
        "Epoch 1 training complete\n" + START + raised(BAD),
        "FAILED: job-j exception",
    ),
    "several tasks crash": (
        START + "srun: error: gpu02: tasks 4-5: Segmentation fault\n",
        "FAILED: job-j crashed!",
    ),
    "a task that is a host": (
        START + "srun: error: gpu02: task 1: Out Of Memory\n",
        "FAILED: job-j out_of_memory!",
    ),
    "srun kills the other tasks": (
        START + raised(BAD) + "srun: error: gpu02: task 5: Exited with exit code 1\n"
        "srun: Terminating StepId=77.0\nsrun: error: gpu01: task 0: Killed\n",
        "FAILED: rank-5 exception",
    ),
    "a folder's name is no rank": (
        {"lora_rank16/train.log": START + raised(BAD) + failed(3, 1)},
        "FAILED: rank-3 exception",
    ),
    "a file's name is": ({"logs/train_rank3.log": raised(BAD)}, "FAILED: rank-3 exception"),
    "a time limit takes the data loaders": (
        {
            "job.out": START + slurm(" DUE TO TIME LIMIT", "10:10:30") + uncaught(1, BAD),
            "rank_2.log": uncaught(
                2, "RuntimeError: DataLoader worker (pid(s) 123) exited unexpectedly"
            ),
        },
        "TIMEOUT: job-j time_limit!",
    ),
    "one rank's error among many alike": (
        START
        + "".join(
            uncaught(r, BAD if r == 5 else f"RuntimeError: peer {r} is gone") for r in range(8)
        ),
        "FAILED: rank-5 exception!, job-j exception!",
    ),
    "one CUDA error on every rank": (
        START + "".join(uncaught(r, "RuntimeError: CUDA error: no kernel image") for r in range(8)),
        "FAILED: job-j cuda_error!",
    ),
    "a warning that NCCL gets over": (
        joined(8)
        + "gpu01:901:951 [1] transport/nvls.cc:254 NCCL WARN Cuda failure 1 'invalid argument'\n",
        "its output stops: ",
    ),
    "Hugging Face's Trainer ends well": (
        raised("ImportError: no flash_attn")
        + "{'loss': 2.1}\n{'train_runtime': 9.0}\n"
        + raised("OSError: [Errno 16] busy").replace("in main", "in _run_finalizers"),
        "COMPLETED: ",
    ),
    "a grave line that the job outlives to its end": (
        START + no_answer("gpu01", 900, "10.0.0.3") + steps(11, 20) + "Training completed\n",
        "COMPLETED: ",
    ),
    "a driver that shuts down": (
        START
        + uncaught(5, BAD)
        + "gpu01:901:951 [1] a.cc:395 NCCL WARN Cuda failure 'driver shutting down'\n",
        "FAILED: rank-5 exception!",
    ),
    **{
        f"lines behind {prefix!r}": (
            {
                "output": "".join(
                    prefix + line + "\n" for line in (uncaught(5, OOM) + failed(5, 1)).splitlines()
                )
            },
            "FAILED: rank-5 cuda_out_of_memory!",
        )
        for prefix in (
            "[pod/train-worker-1/pytorch] ",
            "2026-03-02T10:20:00.123456789Z stderr F ",
            "2026-03-02T10:20:00.123456789+08:00 ",
            "[1,1]<stderr>:",
            "10.0.0.2: ",
        )
    },
    **{
        f"not a wait: {error}": (
            START + uncaught(5, error) + all_timed_out(8, but=[5]),
            "FAILED: rank-5 exception!",
        )
        for error in (
            "zlib.error: Error -3",
            "TypeError: barrier() got no 'timeout'",
            "OSError: Socket Timeout",
        )
    },
    "mpirun": (
        START
        + "mpirun noticed that process rank 5 with PID 0 on node gpu02 exited on signal 9 (Killed).\n",
        "FAILED: rank-5 killed!",
    ),
    "Lightning": (
        START
        + "[rank: 5] Child process with PID 905 terminated with code -9. Forcefully terminating\n",
        "FAILED: rank-5 killed!",
    ),
    "Ray's prefix comes first": (
        "".join(
            f"(RayWorkerWrapper pid=40{n}) " + log.timed_out(n).partition("\n")[0] + "\n"
            for n in (0, 1, 3)
        ),
        "FAILED: rank-2 silent",
    ),
}


@pytest.mark.parametrize(("files", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_whom_the_output_blames(tmp_path, files, expected):
    assert diagnosis(tmp_path, files) == expected


def dumps(calls_of, world=4, backend="nccl", **groups):
    members = {"0": range(world)} | {name[1:]: ranks for name, ranks in groups.items()}
    return {
        f"trace_{rank}": log.dump(calls, {g: m for g, m in members.items() if rank in m}, backend)
        for rank in range(world)
        if (calls := calls_of(rank)) is not None
    }


DONE = [("0", 1, "all_reduce", True)]
WAITS = [*DONE, ("0", 2, "all_reduce", False)]


def paced(late_by, skew=lambda rank: 0):
    """Twenty steps, each with two collectives. `late_by` is how late a rank comes to the first."""
    return lambda rank: [
        ("0", 2 * n + k, "all_reduce", True, 2 * n + skew(rank) + (0.9 if k else late_by(rank)))
        for n in range(1, 21)
        for k in (0, 1)
    ]


def stopped_gpu(rank):
    done = 1 if rank else 4
    calls = [("0", n, "all_reduce", n <= done) for n in range(1, 6)] + [
        ("1", 0, "recv 1<-0", False)
    ]
    status = {"0": {"last_enqueued_collective": 5, "last_completed_collective": done}}
    return json.dumps(json.loads(log.dump(calls, {"0": range(2)})) | {"pg_status": status})


DUMPS = {
    "the rank at the end of a chain": (
        dumps(
            lambda r: {2: [*DONE, ("5", 1, "all_reduce", False)], 3: DONE}.get(r, WAITS), g5=(2, 3)
        ),
        "hung in collectives: rank-3 never_issued!",
    ),
    "a missing dump beside a rank that is behind": (
        dumps(lambda r: {1: None, 3: DONE}.get(r, WAITS)),
        "hung in collectives: rank-3 never_issued!",
    ),
    "a missing dump alone": (
        dumps(lambda r: None if r == 1 else WAITS),
        "hung in collectives: rank-1 no_dump",
    ),
    "a group that is stuck as one": (
        dumps(lambda r: [*DONE, ("5", 1, "all_reduce", False)] if r > 1 else WAITS, g5=(2, 3)),
        "hung in collectives: ",
    ),
    "two groups in the wrong order": (
        dumps(lambda r: [*DONE, ("5", 1, "all_reduce", False)] if r == 2 else WAITS, g5=(2, 3)),
        "hung in collectives: rank-2 deadlock",
    ),
    "other sizes, and so ahead": (
        dumps(
            lambda r: (
                [*DONE, ("0", 2, "all_reduce", True, 2, 4), ("0", 3, "barrier", False)]
                if r == 1
                else WAITS
            )
        ),
        "hung in collectives: rank-1 mismatch",
    ),
    "half and half": (
        dumps(lambda r: [*DONE, ("0", 2, "broadcast", False)] if r > 1 else WAITS),
        "hung in collectives: job-j mismatch",
    ),
    "gloo, in the middle of a step": (
        dumps(lambda r: DONE if r == 3 else WAITS, backend="gloo"),
        "dumped while at work: rank-3 never_issued?",
    ),
    "gloo, after its timeout": (
        dumps(lambda r: DONE if r == 3 else [*DONE, ("0", 2, "all_reduce", True)], backend="gloo"),
        "hung in collectives: rank-3 never_issued",
    ),
    "NCCL, dumped on request while the steps go on": (
        dumps(lambda r: DONE if r == 3 else WAITS) | {"job.out": steps(1, 2)},
        "its output stops: rank-3 never_issued?",
    ),
    "a GPU that has stopped, while its CPU issues more": (
        {f"trace_{rank}": stopped_gpu(rank) for rank in range(2)},
        "hung in collectives: rank-1 never_finished!",
    ),
    "a straggler": (
        dumps(paced(lambda r: 0.8 * (r == 2))),
        "dumped with all collectives done: rank-2 straggler",
    ),
    "a clock that is ahead": (
        dumps(paced(lambda r: 0, skew=lambda r: 0.8 * (r == 2))),
        "dumped with all collectives done: ",
    ),
}


@pytest.mark.parametrize(("files", "expected"), DUMPS.values(), ids=DUMPS)
def test_whom_the_dumps_blame(tmp_path, files, expected):
    assert diagnosis(tmp_path, files) == expected


TITAN = "[titan] 2026-03-02 10:0{}:00,123 - root - INFO - {}\n"
PROGRESS = {
    "Megatron": (
        steps(1, 2)
        + log.saved(2)
        + steps(3, 4)
        + "saving checkpoint at iteration       4 to /ckpt\n",
        [1, 2, 3, 4],
        [2],
    ),
    "torchtitan": (
        TITAN.format(1, "\x1b[31mstep: 10  \x1b[32mloss:  7.1")
        + TITAN.format(
            2, "Finished saving the checkpoint (or staging if async is enabled)in 1.20 seconds."
        )
        + TITAN.format(3, "validate step: 15  loss: 7.0")
        + TITAN.format(4, "step: 20  loss:  6.1"),
        [10, 20],
        [10],
    ),
    "DeepSpeed": (
        "".join(
            f"[2026-03-02 10:{n}:00,1] [INFO] [Rank 0] step={n}, skipped=0, lr=[0.1]\n"
            f"[2026-03-02 10:{n}:01,1] [INFO] [Rank 0] Saving model checkpoint: "
            f"/c/global_step{n}/mp_rank_00_model_states.pt\n"
            for n in (10, 20)
        ),
        [10, 20],
        [10],
    ),
}


@pytest.mark.parametrize(("text", "stepped", "saves"), PROGRESS.values(), ids=PROGRESS)
def test_steps_and_only_finished_saves_are_recorded(tmp_path, text, stepped, saves):
    found = events(tmp_path, text)

    assert [e["step"] for e in found if e["type"] == "job.progressed"] == stepped
    assert [e["step"] for e in found if e["type"] == "job.saved"] == saves


def test_a_kept_line_has_its_file_line_rank_and_host(tmp_path):
    found = events(tmp_path, "+ module load cuda\n" * 500 + START + uncaught(6, ECC))

    [note] = (event for event in found if event["type"] == "note")
    assert note["message"] == ECC
    place = {key: note["attrs"][key] for key in ("file", "line", "rank", "host")}
    assert place == {"file": str(tmp_path / "job.out"), "line": "522", "rank": "6", "host": "gpu02"}
    [fault] = (event for event in found if event["type"] == "fault.raised")
    assert fault["attrs"]["gpu"] == "0000:12:00"


def test_the_files_of_two_slurm_jobs_are_two_jobs(tmp_path):
    files = {
        "slurm-11.out": steps(1, 3) + failed(2, -9),
        "slurm-12.out": steps(30, 33) + failed(1, -11, clock="10:34:00"),
    }

    found = events(tmp_path, files, job="llm")

    blamed = [(e["attrs"]["job"], e["resource"]) for e in found if e["type"] == "fault.raised"]
    assert blamed == [("11", "rank-2"), ("12", "rank-1")]


def test_a_long_log_keeps_few_lines_and_its_last_step():
    reader, caught = OutputReader("job.out"), raised("OSError: shard {}").splitlines()
    for n in range(4000):
        for line in (log.step(n, "10:00:00"), *(each.format(n) for each in caught)):
            reader.read(n, line)

    kept = reader.finish().lines

    assert len(kept) < 600
    assert max(int(line.facts.get("step", 0)) for line in kept) == 3999
