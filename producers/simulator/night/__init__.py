"""An ordinary night of a Slurm cluster, written as the files that the cluster would leave."""
