"""The simulated machines: racks of eight nodes, and above one rack a leaf and spine fabric."""

from itertools import combinations, product

import numpy as np

from fabriclog.producers.simulator.rack.sources import Recording

GPUS_PER_NODE = 4
NODES_PER_RACK = 8
NODES_MAX = 4096
GB = 10**9

INVENTORY, FABRIC_MANAGER = "inventory", "fabric-manager"
CONTROLLERS = ("ctl-0", "ctl-1", "ctl-2")
POOLS = ("pool-0", "pool-1", "pool-2", "pool-3")
STORAGE = "storage-0"

_NODES_PER_CHASSIS, _NODES_PER_PDU = 2, 4
_SPINES = 4
_DATA_SHARDS, _PARITY_SHARDS = 8, 2


def node_name(node: int) -> str:
    return f"node-{node}"


def gpu_names(*nodes: int) -> list[str]:
    return [f"node-{node}/gpu{slot}" for node in nodes for slot in range(GPUS_PER_NODE)]


def chassis_of(node: int) -> str:
    return f"chassis-{node // _NODES_PER_CHASSIS}"


def pdu_of(node: int) -> str:
    return f"pdu-{node // _NODES_PER_PDU}"


def nic_name(node: int, side: int) -> str:
    return f"node-{node}/nic{side}"


def cable_name(node: int, side: int) -> str:
    return f"cable-{2 * node + side}"


def switch_of(node: int, side: int) -> str:
    return f"switch-{2 * (node // NODES_PER_RACK) + side}"


class Hardware:
    """The simulated cluster's nodes, links and pools, which it declares."""

    def __init__(self, nodes: int) -> None:
        self.nodes = range(nodes)
        self.ports = list(product(self.nodes, range(2)))
        self.leaves = list(dict.fromkeys(switch_of(*port) for port in self.ports))
        self.spines = [f"spine-{n}" for n in range(_SPINES if nodes > NODES_PER_RACK else 0)]
        self.pool_bytes = 512 * GB * max(1, nodes // NODES_PER_RACK)
        # A node's number is also its number as a source.
        self.sources = [
            *map(node_name, self.nodes),
            *POOLS,
            *CONTROLLERS,
            INVENTORY,
            FABRIC_MANAGER,
        ]

    def declare(self, recording: Recording) -> None:
        def declare(type_name: str, names: list[str], **columns: object) -> None:
            sources = np.full(len(names), recording.numbers[INVENTORY])
            recording.emit_many(sources, type_name, None, resource=names, **columns)

        def resources(kind: str, names: list[str], **columns: object) -> None:
            declare("resource.declared", names, kind=kind, **columns)

        def links(medium: str, ends: list[tuple[str, str]], names: list[str] | None = None) -> None:
            columns = {"from": [a for a, _ in ends], "to": [b for _, b in ends]}
            declare(
                "link.declared", names or [f"{a}~{b}" for a, b in ends], medium=medium, **columns
            )

        nodes, firsts = self.nodes, self.nodes[::_NODES_PER_CHASSIS]
        racks = [f"rack-{node // NODES_PER_RACK}" for node in firsts]
        resources("rack", list(dict.fromkeys(racks)))
        resources("pdu", [pdu_of(node) for node in nodes[::_NODES_PER_PDU]])
        domains = [[pdu_of(node)] for node in firsts]
        resources("chassis", list(map(chassis_of, firsts)), parent=racks, domains=domains)
        resources("node", list(map(node_name, nodes)), parent=list(map(chassis_of, nodes)))
        hosts = [node_name(node) for node in nodes for _ in range(GPUS_PER_NODE)]
        resources("gpu", gpu_names(*nodes), parent=hosts, gpu_milli=1000, bytes=80 * GB)
        nics = [nic_name(*port) for port in self.ports]
        resources("nic", nics, parent=[node_name(node) for node, _ in self.ports])
        resources("switch", [*self.leaves, *self.spines])
        resources("controller", list(CONTROLLERS))
        resources("pool", list(POOLS), bytes=self.pool_bytes)
        shards = {"data_shards": str(_DATA_SHARDS), "parity_shards": str(_PARITY_SHARDS)}
        storage = {"resource": STORAGE, "kind": "storage", "bytes": 200 * self.pool_bytes}
        recording.emit(INVENTORY, "resource.declared", attrs=shards, **storage)
        disks = [f"{STORAGE}/disk{n}" for n in range(_DATA_SHARDS + _PARITY_SHARDS)]
        resources("disk", disks, parent=STORAGE)

        cables = [(nic_name(*port), switch_of(*port)) for port in self.ports]
        links("infiniband", cables, [cable_name(*port) for port in self.ports])
        links("infiniband", list(product(self.leaves, self.spines)))
        links("cxl", list(product((*POOLS, STORAGE), self.spines or self.leaves)))
        links("nvlink", [pair for node in nodes for pair in combinations(gpu_names(node), 2)])
