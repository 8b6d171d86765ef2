"""Records a simulated cluster, or writes a night's files. See docs/simulator.md."""

from fabriclog.operations.simulate import Simulated, simulate, write_night

__all__ = ["Simulated", "simulate", "write_night"]
