"""Scrapes of dcgm-exporter and node_exporter."""
