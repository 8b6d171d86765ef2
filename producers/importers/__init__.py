"""Turns other tools' files into events. `registry` lists the formats, one module for each."""
