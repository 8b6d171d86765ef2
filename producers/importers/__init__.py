"""Turns other tools' files into events.

An import has four steps. `files.py` finds the files and asks the formats of `registry.py` whose
each one is. That format's `parse` reads it into records. Its `relate` turns the records of all its
files into drafts: events with a time and a fact, which is a key made from the record. `stamps.py`
leaves out the facts that the log has, and gives the rest ids and clocks.

`format.py` defines a format, and `simple_formats.py` has short ways to one. The built-in formats
lie in a folder for each source, and `parsers/` has what they share.
"""
