"""The model of the cluster at one cut, which every question shares.

The views of projections/query/sql define identity, topology, episodes, attempts and runs. These modules
load them, and add what needs a search: paths through the fabric, damage, and torn saves.
"""
