"""Kernel logs, from their lines to the faults that they tell of."""
