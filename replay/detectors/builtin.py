"""The detectors that come with fabriclog. An entry point in pyproject.toml names them."""

from fabriclog.replay.detectors import (
    cycles,
    domains,
    folded,
    grants,
    hit_ratio,
    kv,
    links,
    pools,
    samples,
    saves,
    sources,
    stragglers,
)

_MODULES = (
    *(domains, pools, samples, stragglers, links, saves, kv, hit_ratio),
    *(grants, sources, cycles, folded),
)
DETECTORS = tuple(detector for module in _MODULES for detector in module.DETECTORS)
