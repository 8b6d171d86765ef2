"""The producer that a running program records with, from its calls to durable events."""
