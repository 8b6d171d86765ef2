"""What is lost, and what is only degraded, when some resources fail."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from fabriclog.replay.cluster.fabric import Fabric
from fabriclog.replay.cluster.topology import Topology

PATH_KINDS = ("link", "switch", "nic", "port")


@dataclass(frozen=True)
class StorageMargin:
    resource: str
    data_shards: int
    parity_shards: int
    failed: tuple[str, ...]
    can_lose: int
    """How many more parts may fail before data is lost."""

    data_lost: bool


@dataclass(frozen=True)
class Damage:
    lost: set[str]
    degraded: set[str]
    storage: tuple[StorageMargin, ...]
    down: set[str]
    """What failed itself, as opposed to being cut off."""

    down_before: set[str]
    """The paths that other faults had taken away already."""


def assess_damage(
    topology: Topology, fabric: Fabric, failing: Iterable[str], others: Set[str]
) -> Damage:
    """`others` have fatal faults of their own, and so offer no other path and no spare shard."""
    failing = set(failing)
    down = topology.below(failing)
    dead = topology.below(others - failing)
    storage = _margins(topology, failing, down, dead)
    down |= topology.below(each.resource for each in storage if each.data_lost)
    # A fault on one of its own links is a symptom, and no earlier loss.
    before = {
        name for name in dead - down - _links_of(topology, down) if is_path(topology, fabric, name)
    }

    cut = fabric.cut_off(down)
    if before:
        cut |= fabric.cut_off(down | before) - fabric.cut_off(before) - dead
    lost = down | topology.below(cut)
    lost |= _links_of(topology, lost)
    lost |= _stranded_adapters(topology, lost)

    degraded = fabric.weakened(down) | {each.resource for each in storage}
    for name in down:
        if (link := topology.links.get(name)) and fabric.unit(link.start) == fabric.unit(link.end):
            degraded |= {link.start, link.end}
        elif topology.kinds.get(name) == "nic":
            degraded.add(fabric.unit(name))
    whole = degraded - topology.shards.keys() - lost
    return Damage(lost, (degraded | topology.parts(whole)) - lost, storage, down, before)


def is_path(topology: Topology, fabric: Fabric, name: str) -> bool:
    return topology.kinds.get(name) in PATH_KINDS or fabric.unit(name) in fabric.switches


def _links_of(topology: Topology, names: Set[str]) -> set[str]:
    return {link.name for name in names for link in topology.links_at.get(name, ())}


def _stranded_adapters(topology: Topology, lost: Set[str]) -> set[str]:
    links = (topology.links[name] for name in lost if name in topology.links)
    return {
        end
        for link in links
        for end in (link.start, link.end)
        if topology.kinds.get(end) == "nic"
        and all(other.name in lost for other in topology.links_at[end])
    }


def _margins(
    topology: Topology, failing: Set[str], down: Set[str], dead: Set[str]
) -> tuple[StorageMargin, ...]:
    margins = []
    for name, (data, parity) in sorted(topology.shards.items()):
        parts = set(topology.children.get(name, ()))
        if name in failing or (name not in down and parts & down):
            # Asked about the store itself, say how it stands; its parts do not all fail with it.
            failed = parts & (dead if name in failing else down | dead)
            left = parity - len(failed)
            margins.append(
                StorageMargin(name, data, parity, tuple(sorted(failed)), max(left, 0), left < 0)
            )
    return tuple(margins)
