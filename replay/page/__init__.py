"""The post-mortem as one HTML file."""
