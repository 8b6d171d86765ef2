"""A small training job for torchrun, with gloo on a CPU, in which `job_recorder.py` plants a fault.

Its plan is JSON in the variable PLAN. Nothing that it prints tells of the plan.
"""

import ctypes
import json
import logging
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

PLAN = json.loads(os.environ["PLAN"])
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TIMEOUT_SECONDS, STEPS = 10, 16

log = logging.getLogger("train")
last_step_began = time.monotonic()


def strikes(step: int, *kinds: str) -> bool:
    is_retry = os.environ["TORCHELASTIC_RESTART_COUNT"] != "0"
    is_due = step == PLAN["step"] and RANK in PLAN["ranks"] and not is_retry
    return is_due and PLAN["kind"] in kinds


def load_batch(step: int) -> torch.Tensor:
    if strikes(step, "exception", "every_rank_raises", "restart"):
        {"tokens": 1}["labels"]
    if strikes(step, "caught_exception"):
        try:
            Path("/no/such/shard").read_bytes()
        except OSError:
            log.exception("skipping a shard")
    if strikes(step, "out_of_memory"):
        torch.empty(1 << 50, dtype=torch.uint8)
    if strikes(step, "segfault"):
        ctypes.string_at(0)
    if strikes(step, "sigkill", "frozen"):
        os.kill(os.getpid(), signal.SIGKILL if PLAN["kind"] == "sigkill" else signal.SIGSTOP)
    if strikes(step, "hang", "two_hang", "pipeline_hang"):
        time.sleep(3600)
    if strikes(step, "early_exit", "exit_code"):
        sys.exit(3 if PLAN["kind"] == "exit_code" else 0)
    if PLAN["kind"] == "straggler" and RANK in PLAN["ranks"] and step >= PLAN["step"]:
        time.sleep(0.7)
    return torch.randn(8, 16)


def pass_along(activations: torch.Tensor) -> None:
    if RANK > 0:
        dist.recv(activations, RANK - 1)
    if RANK < WORLD - 1:
        dist.send(activations, RANK + 1)


def train() -> None:
    global last_step_began
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    timeout = timedelta(seconds=TIMEOUT_SECONDS)
    pairs = [[n, n + 1] for n in range(0, WORLD, 2)] if PLAN["pairs"] else []
    groups = [dist.new_group(pair, timeout=timeout) for pair in pairs]
    dist.barrier()
    for step in range(1, STEPS + 1):
        last_step_began = time.monotonic()
        batch = load_batch(step)
        if PLAN["kind"] == "pipeline_hang":
            pass_along(batch)
        if groups:
            dist.all_reduce(batch, group=groups[RANK // 2])
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        totals = torch.ones(64 if strikes(step, "other_size") else 16) * loss.detach()
        if strikes(step, "other_collective"):
            dist.broadcast(totals, 0)
        else:
            dist.all_reduce(totals)
        if RANK == 0:
            log.info("step %d | loss %.4f", step, loss.item())
    dist.barrier()


def dump() -> None:
    if folder := PLAN["dumps"]:
        trace = torch._C._distributed_c10d._dump_fr_trace()
        Path(folder, f"fr_{RANK}").write_bytes(trace)


def dump_when_stalled() -> None:
    """Gloo never dumps by itself, as NCCL's watchdog does."""
    while time.monotonic() - last_step_began < TIMEOUT_SECONDS / 2:
        time.sleep(0.2)
    dump()


def main() -> None:
    global last_step_began
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    # The first dump and the first optimizer import much, which would run into the timeout.
    __import__("torch._inductor"), __import__("torch._dynamo")
    store, _, _ = next(dist.rendezvous("env://"))
    attempt = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    attempt.set(f"ready/{RANK}", "1")
    attempt.wait([f"ready/{rank}" for rank in range(WORLD)])
    timeout = timedelta(seconds=TIMEOUT_SECONDS)
    dist.init_process_group("gloo", store=attempt, rank=RANK, world_size=WORLD, timeout=timeout)
    last_step_began = time.monotonic()
    threading.Thread(target=dump_when_stalled, daemon=True).start()
    train()
    dump()
    dist.destroy_process_group()


if __name__ == "__main__":
    (record(main) if PLAN["record"] else main)()
