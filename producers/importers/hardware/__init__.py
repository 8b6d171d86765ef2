"""What hardware and its drivers report: kernel logs, fabric dumps and collectives."""
