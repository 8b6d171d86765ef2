"""The writing side: the producer, its clock and the importers."""
