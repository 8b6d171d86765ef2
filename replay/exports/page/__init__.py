"""One self-contained page that replays the cluster in a browser."""
