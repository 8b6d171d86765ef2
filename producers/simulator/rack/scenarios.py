"""What goes wrong in each scenario. A script yields ticks to let pass, and returns its answer."""

from collections.abc import Callable, Generator
from itertools import product
from typing import NamedTuple

from fabriclog.producers.simulator.rack import hardware
from fabriclog.producers.simulator.rack.hardware import GB, INVENTORY, gpu_names, node_name
from fabriclog.producers.simulator.rack.serving_job import BLOCK_BYTES, Serving
from fabriclog.producers.simulator.rack.training_job import SAVE_TICKS, TICK_SECONDS, Training
from fabriclog.producers.simulator.rack.world import World
from fabriclog.schemas.ids import EventId


class Planted(NamedTuple):
    """What a post-mortem should find. None of it is written to the log."""

    victim: str
    cause: str
    finding: str
    subject: str


Script = Generator[int, None, Planted | None]

_XID_79 = {"kind": "xid", "code": "79", "message": "GPU has fallen off the bus"}
_TIMEOUT = {"kind": "nccl", "code": "timeout", "severity": "app", "message": "all-reduce timed out"}
_DUMP_BLOCKS = 64


def healthy(world: World) -> Script:
    """Only near misses: an application's own error, and one slow sample."""
    yield _onset(world)
    gpu = world.servings[0].names[0]
    world.raise_fault(gpu, kind="xid", code="13", severity="app", message="graphics exception")
    world.gauges.bend(
        "latency_us", 3, [cable := hardware.cable_name(world.pick(world.machines.nodes), 0)]
    )
    world.gauges.bend("latency_us", 1, [cable])
    return None


def broadcast(world: World) -> Script:
    yield _onset(world)
    training, side = world.trainings[0], world.pick([0, 1])
    switch = hardware.switch_of(world.pick(training.nodes), side)
    act = {
        "action": "rollout",
        "actor": "deploy",
        "message": "broadcast new weights to all replicas",
    }
    world.recording.emit(world.scheduler.leader, "operator.acted", **act)
    ports = [port for port in world.machines.ports if hardware.switch_of(*port) == switch]
    world.gauges.bend("latency_us", 2, [switch, *(hardware.cable_name(*port) for port in ports)])
    yield 1
    world.gauges.bend("step_ms", 1.7)
    return Planted(training.job, switch, "degraded", switch)


def leak(world: World) -> Script:
    yield _onset(world)
    serving, scheduler = world.servings[0], world.scheduler
    step = 600 * GB * (world.machines.pool_bytes // (512 * GB)) // 9
    grant = scheduler.start("prefix-cache", "serving", [], {serving.pool: 4 * GB})
    for _ in range(90 // TICK_SECONDS):
        yield 1
        grant.memory[serving.pool] += step
        scheduler.regrant(grant)
    error = {"kind": "oom", "severity": "app", "message": "cannot allocate pool memory"}
    _fail_serving(world, serving, world.raise_fault(serving.names[0], **error))
    yield 6
    scheduler.release(grant.job, "cancelled")
    return Planted(serving.job, serving.pool, "pool_leak", grant.allocation)


def nvlink(world: World) -> Script:
    yield _onset(world)
    training = world.trainings[1]
    idle = [*training.nodes, *world.trainings[0].nodes]
    first = world.spares[0]
    second = next(n for n in idle if hardware.chassis_of(n) != hardware.chassis_of(first))
    for each in world.trainings:
        if second in each.nodes or each is training:
            each.stop()
            world.scheduler.release(each.job, "completed")
    pairs = list(product(gpu_names(first), gpu_names(second)))
    odd = pairs[world.pick(range(len(pairs)))]
    for a, b in pairs:
        link = {"resource": f"{a}~{b}", "from": a, "to": b, "one_way": (a, b) == odd}
        world.recording.emit(INVENTORY, "link.declared", medium="nvlink", **link)
    yield 1
    world.train(training, [first, second], training.saved_steps[-1])
    allocation = world.scheduler.held[training.job].allocation
    yield 6
    _time_out(world, training)
    return Planted(training.job, min(odd), "unreachable_peers", allocation)


def torn_save(world: World) -> Script:
    training = world.trainings[0]
    skewed = yield from _tear_a_save(world, training)
    nodes = training.nodes
    training.stop()
    requeued = world.scheduler.release(training.job, "requeued for a driver update")
    yield 2
    world.train(training, nodes, training.saved_steps[-1], requeued)
    yield 4
    error = {"kind": "loss", "severity": "app", "message": "the loss is not a number"}
    diverged = world.raise_fault(gpu_names(nodes[0])[0], **error)
    training.stop()
    world.scheduler.release(training.job, "FAILED", diverged)
    return Planted(training.job, node_name(skewed), "torn_save", training.job)


def outage(world: World) -> Script:
    training = world.trainings[0]
    skewed = yield from _tear_a_save(world, training)
    node = world.pick([each for each in training.nodes if each != skewed])
    gpu = gpu_names(node)[world.pick(range(hardware.GPUS_PER_NODE))]
    fault = world.raise_fault(gpu, **_XID_79)
    others, step = [n for n in training.nodes if n != node], training.saved_steps[-2]
    training.stop()
    yield 9
    timeouts = [world.raise_fault(each, **_TIMEOUT) for each in gpu_names(*others)[:64]]
    world.recording.wait(1)
    released = world.scheduler.release(training.job, "NODE_FAIL", timeouts[0])
    act = {"action": "cordon", "resource": node_name(node), "actor": "health-check"}
    world.recording.emit(world.scheduler.leader, "operator.acted", fault, **act)
    yield 6
    world.train(training, [*others, world.spares[0]], step, released)
    return Planted(training.job, gpu, "torn_save", training.job)


def pdu(world: World) -> Script:
    yield _onset(world)
    training = world.trainings[0]
    tripped = hardware.pdu_of(
        world.pick([n for n in training.nodes if n < len(world.machines.nodes) // 4 * 4])
    )
    nodes = [node for node in world.machines.nodes if hardware.pdu_of(node) == tripped]
    gpus = gpu_names(*nodes)
    # The PDU reports nothing, and three of its GPUs run on as if nothing had happened.
    for index in world.rng.permutation(len(gpus))[3:]:
        world.raise_fault(gpus[index], **_XID_79)
    for serving in world.servings:
        serving.fail(gpus)
        grant = world.scheduler.held[serving.job]
        grant.gpus = [gpu for gpu in grant.gpus if gpu not in gpus]
    hit = [(each, each.nodes) for each in world.trainings if set(each.nodes) & set(nodes)]
    for each, _ in hit:
        each.stop()
    yield 3
    for each, _ in hit:
        world.scheduler.release(each.job, "NODE_FAIL")
    yield 6
    for each, before in hit:
        if left := [node for node in before if node not in nodes]:
            world.train(each, left, each.saved_steps[-1])
    return Planted(training.job, tripped, "shared_domain_failure", tripped)


def pause_storm(world: World) -> Script:
    yield _onset(world)
    training = world.trainings[0]
    origin = world.pick(training.nodes)
    nic, switch = hardware.nic_name(origin, 0), hardware.switch_of(origin, 0)
    world.gauges.bend("pause_frames", 5000, [nic])
    yield 1
    world.gauges.bend("pause_frames", 2000, [switch])
    world.gauges.bend("latency_us", 8, [switch])
    near = [n for n in world.machines.nodes if n != origin and hardware.switch_of(n, 0) == switch]
    for node in world.rng.permutation(near):
        yield 1
        world.gauges.bend("pause_frames", 1500, [hardware.nic_name(node, 0)])
    yield 3
    _time_out(world, training)
    return Planted(training.job, nic, "pause_storm", nic)


def gpu_death(world: World) -> Script:
    yield _onset(world)
    serving = world.servings[0]
    gpu = serving.names[serving.dirty[0].gpus[0]]
    fault = world.raise_fault(gpu, **_XID_79)
    serving.fail([gpu])
    yield 1
    world.recording.emit(gpu.partition("/")[0], "kv.cleared", fault, holder=gpu)
    grant = world.scheduler.held[serving.job]
    grant.gpus.remove(gpu)
    world.scheduler.regrant(grant, fault)
    return Planted(serving.job, gpu, "unflushed_kv", gpu)


def stale_read(world: World) -> Script:
    yield _onset(world)
    serving, emit = world.servings[0], world.recording.emit
    home, away = (int(gpu) for gpu in world.rng.choice(len(serving.names), 2, replace=False))
    content = {"blocks": serving.blocks_of(serving.new_requests(1)), "request": "chat-long"}
    flushed: list[EventId] = []
    for version, gpu in enumerate((home, away), 1):
        write = {**content, "version": version, "bytes": BLOCK_BYTES}
        written = emit(
            serving.host_of(gpu),
            "kv.written",
            *flushed,
            holder=serving.names[gpu],
            tier="gpu",
            **write,
        )
        flushed = [
            emit(serving.pool, "kv.written", written, holder=serving.pool, tier="pool", **write)
        ]
        yield 1
    # The request comes back, and its first GPU trusts the copy that it still has.
    name = serving.names[home]
    emit(
        serving.host_of(home),
        "kv.read",
        *flushed,
        holder=name,
        reader=name,
        tier="gpu",
        version=1,
        **content,
    )
    return Planted(serving.job, name, "stale_read", name)


def pool_dump(world: World) -> Script:
    yield _onset(world)
    serving, node = world.servings[0], node_name(world.spares[0])
    blocks = serving.pooled_blocks()
    for start in range(0, len(blocks), _DUMP_BLOCKS):
        read = {"holder": serving.pool, "reader": node, "tier": "pool"}
        world.recording.emit(node, "kv.read", blocks=blocks[start : start + _DUMP_BLOCKS], **read)
    return Planted(serving.job, node, "bulk_read", node)


def two_leaders(world: World) -> Script:
    yield _onset(world)
    scheduler, nodes = world.scheduler, world.spares[:1]
    deposed = scheduler.leader, scheduler.term
    scheduler.elect(hands_over=False)
    elected = scheduler.leader, scheduler.term
    rightful = scheduler.start("eval", "research", nodes, {})
    yield 1
    scheduler.leader, scheduler.term = deposed
    wrongful = scheduler.start("batch-infer", "serving", nodes, {})
    scheduler.leader, scheduler.term = elected
    yield 2
    error = {"kind": "oom", "severity": "app", "message": "CUDA out of memory"}
    scheduler.release(rightful.job, "FAILED", world.raise_fault(rightful.gpus[0], **error))
    return Planted(rightful.job, deposed[0], "stale_leader", wrongful.allocation)


def _onset(world: World) -> int:
    return world.pick(range(56, 68))


def _tear_a_save(world: World, training: Training) -> Generator[int, None, int]:
    """One node's clock falls behind, so that it writes its shards of the third save late."""
    yield 2 * SAVE_TICKS + world.pick(range(4, 16))
    skewed = world.pick(training.nodes[1:])
    offset = world.pick(range(3, 6)) * TICK_SECONDS * 10**6 + 250_000
    world.recording.skews[skewed] -= offset
    yield 3 * SAVE_TICKS - world.tick + world.pick(range(6, 11))
    world.recording.skews[skewed] += offset
    return skewed


def _time_out(world: World, training: Training) -> None:
    timeouts = [world.raise_fault(gpu, **_TIMEOUT) for gpu in gpu_names(*training.nodes)[:64]]
    training.stop()
    world.recording.wait(1)
    world.scheduler.release(training.job, "FAILED", timeouts[0])


def _fail_serving(world: World, serving: Serving, fault: EventId) -> None:
    serving.fail(serving.names)
    world.recording.wait(0.5)
    world.scheduler.release(serving.job, "OUT_OF_MEMORY", fault)


class Scenario(NamedTuple):
    """A script of trouble, and the cluster that it needs."""

    script: Callable[[World], Script]
    story: str
    nodes: int = 8
    trains_on_most: bool = False


SCENARIOS = {
    "healthy": Scenario(healthy, "Nothing goes wrong, though some things look as if they had."),
    "broadcast": Scenario(broadcast, "A broadcast doubles a switch's latency, with no alert."),
    "leak": Scenario(leak, "An allocation takes 600 GB of a pool in 90 seconds."),
    "nvlink": Scenario(nvlink, "One NVLink between two chassis works one way only."),
    "torn-save": Scenario(torn_save, "Clock skew tears a save on 512 GPUs.", 136, True),
    "pdu": Scenario(pdu, "A PDU trip hits 16 of 128 GPUs.", 32),
    "pause-storm": Scenario(pause_storm, "One NIC's pause frames spread through its switch."),
    "gpu-death": Scenario(
        gpu_death, "A serving GPU dies. Its KV survives, but for the last writes."
    ),
    "stale-read": Scenario(stale_read, "A GPU reads its own outdated copy of a request's KV."),
    "pool-dump": Scenario(pool_dump, "A node with no allocation reads a whole pool."),
    "two-leaders": Scenario(two_leaders, "A deposed controller grants GPUs that are taken."),
    "outage": Scenario(outage, "A GPU falls off the bus soon after a torn save. It is the demo."),
}
