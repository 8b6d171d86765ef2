"""What schedulers report: Slurm, Kubernetes, and any table of intervals."""
