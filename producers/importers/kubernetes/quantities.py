"""What pods ask for and nodes offer, in our quantities. A share of a GPU counts as that share."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal

from fabriclog.producers.importers.gpu_shares import GPU_MILLI, mig_milli
from fabriclog.producers.importers.parsers.objects import Fields

Units = Mapping[str, float]
"""For a node, the thousandths of a GPU in one of each resource that is no whole one."""

_NVIDIA = "nvidia.com/gpu"
_WHOLE = (
    *(_NVIDIA, "amd.com/gpu", "habana.ai/gaudi", "gpu.intel.com/i915", "gpu.intel.com/xe"),
    "volcano.sh/vgpu-number",
)
# NVIDIA's device plugin can call the resource after the model.
_MODEL = re.compile(r"nvidia\.com/(?:tesla.|g)?[abhltv][0-9]{1,3}[a-z0-9_-]*", re.IGNORECASE)
# These ask for a part of a GPU, and do not say how large the whole is.
_UNSIZED = re.compile(r"gpu.?mem(?:ory)?$|vcuda-|^amd\.com/[cdqs]px")
_SHARED = ".shared"
# HAMi's and Volcano's percentages of each GPU that a container is given.
_PERCENTAGES = (
    *("nvidia.com/gpucores", "nvidia.com/gpumem-percentage"),
    *("volcano.sh/vgpu-cores", "volcano.sh/vgpu-memory-percentage"),
)
_GKE = "cloud.google.com/gke-"


def units_of(node: Fields) -> dict[str, float]:
    """How a node divides its GPUs, by the labels of NVIDIA's feature discovery, GKE and HAMi."""
    labels, capacity = node["metadata"]["labels"], node["status"]["capacity"]
    product = labels.text(f"{_NVIDIA}.product") or ""
    units = {}
    for name in (name for name in capacity.values if _is_gpu(name)):
        plain = name.removesuffix(_SHARED)
        # With MIG's strategy "single", what is called a GPU is a slice.
        profile = f"{plain} {product} {labels.text(f'{_GKE}gpu-partition-size')}"
        milli = mig_milli(profile) or GPU_MILLI
        replicas = _count(labels, f"{plain}.replicas") or _count(
            labels, f"{_GKE}max-shared-clients-per-gpu"
        )
        if f"{name}{_SHARED}" in capacity.values:
            replicas = 1
        elif replicas <= 1 and milli == GPU_MILLI and (cards := _cards(node, name)):
            replicas = max(int(capacity.quantity(name)) // cards, 1)
        if (unit := milli / max(replicas, 1)) != _nominal(name):
            units[name] = unit
    return units


def _cards(node: Fields, name: str) -> int:
    """How many real GPUs lie behind a resource, where a sharing plugin says so."""
    notes, labels = node["metadata"]["annotations"], node["metadata"]["labels"]
    for key in ("hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register"):
        if listed := notes.text(key):
            return len(set(re.findall(r"GPU-[0-9a-f-]{8,}", listed)))
    is_shared = name.endswith(_SHARED) or (labels.text(f"{_NVIDIA}.product") or "").endswith(
        "SHARED"
    )
    return _count(labels, f"{_NVIDIA}.count") if is_shared else 0


def _count(labels: Fields, key: str) -> int:
    text = labels.text(key) or ""
    return int(text) if text.isdecimal() and len(text) < 9 else 0


def _is_gpu(name: str) -> bool:
    plain = name.removesuffix(_SHARED)
    return plain in _WHOLE or bool(_MODEL.fullmatch(plain)) or name.startswith("nvidia.com/mig-")


def _nominal(name: str) -> float | None:
    """One of a resource, where its node is not known. A replica's size then is not either."""
    return None if name.endswith(_SHARED) else mig_milli(name) or GPU_MILLI


def units_text(units: Units) -> str:
    return json.dumps(units, sort_keys=True)


def amounts(resources: Fields, units: Units, *, is_capacity: bool = False) -> dict[str, int]:
    """A list of resources as our quantities, without the zeros.

    Shares are rounded down, so that all of a GPU's never add up to more than its capacity.
    """
    percent = next(filter(None, map(resources.quantity, _PERCENTAGES)), None)
    gpus = Decimal(0)
    for name in filter(_is_gpu, resources.values):
        unit = units.get(name) or _nominal(name)
        if percent and not is_capacity:
            unit = min(float(percent), 100) * GPU_MILLI / 100
        elif unit is None:
            resources.file.warn(
                f"pods hold {name}, and count as holding no GPU, as a replica's size is not on "
                "record: import the nodes along with them, or before them"
            )
        gpus += resources.quantity(name) * Decimal(unit or 0)
    if percent and not is_capacity and not any(map(_is_gpu, resources.values)):
        # HAMi gives one GPU where no count is asked for.
        gpus = min(percent, Decimal(100)) * GPU_MILLI / 100
    if not (percent or is_capacity or units):
        for name in filter(_UNSIZED.search, resources.values):
            _warn_of_unsized(resources, name)
    found = {
        "gpu_milli": gpus if is_capacity else int(gpus),
        "cpu_milli": resources.quantity("cpu") * 1000,
        "bytes": resources.quantity("memory"),
    }
    return {name: round(amount) for name, amount in found.items() if amount}


def _warn_of_unsized(fields: Fields, name: str) -> None:
    fields.file.warn(f"pods ask for {name[:60]}, and what share of a GPU that is, is not on record")


def pod_amounts(pod: Fields, units: Units) -> dict[str, int]:
    """What the scheduler sets aside: the most that the pod needs at any stage of its life."""

    def needs(container: Fields) -> dict[str, int]:
        both = container["resources"]["limits"].values | container["resources"]["requests"].values
        return amounts(container["resources"].with_values(both), units)

    def total(parts: list[dict[str, int]]) -> dict[str, int]:
        return {name: sum(part.get(name, 0) for part in parts) for part in parts for name in part}

    spec, stages, sidecars = pod["spec"], [], []
    for container in spec.each("initContainers"):
        if container.text("restartPolicy") == "Always":
            sidecars.append(needs(container))
        else:
            stages.append(total([*sidecars, needs(container)]))
    stages.append(total([*sidecars, *map(needs, spec.each("containers"))]))
    most = {name: max(stage.get(name, 0) for stage in stages) for name in total(stages)}
    # The KAI scheduler takes a fraction in place of a resource.
    notes = pod["metadata"]["annotations"]
    if re.fullmatch(r"0?\.[0-9]{1,6}", fraction := notes.text("gpu-fraction") or ""):
        devices = _count(notes, "gpu-fraction-num-devices") or 1
        most.setdefault("gpu_milli", int(Decimal(fraction) * GPU_MILLI) * devices)
    elif notes.text("gpu-memory"):
        _warn_of_unsized(pod, "gpu-memory")
    return total([most | needs(spec), amounts(spec["overhead"], {})])
