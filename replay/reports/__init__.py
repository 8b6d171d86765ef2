"""Figures over a window, each made by a query that can be printed."""
