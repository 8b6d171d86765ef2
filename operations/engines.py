"""Chooses where the projector's work runs."""

from importlib.util import find_spec

from fabriclog.operations.location import Location
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.store.home import Home
from fabriclog.schemas.errors import InvalidInput


def open_engine(name: str, where: Location, ray_address: str | None = None) -> Engine:
    if name not in ("local", "ray"):
        raise InvalidInput(f"the engine is local or ray, not {name!r}")
    if name == "local":
        if ray_address is not None:
            raise InvalidInput("a Ray address needs --engine ray")
        return Engine()
    if find_spec("ray") is None:
        raise InvalidInput("--engine ray needs Ray: in a clone, run pip install '.[ray]'")
    from fabriclog.log.kafka.settings import portable_url
    from fabriclog.projections.pipeline.ray_engine import RayEngine

    url = where.log_url and portable_url(where.log_url)
    return RayEngine(Home(where.home), url, ray_address)
