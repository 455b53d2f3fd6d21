"""Runs trials: in this process, in worker processes, on Slurm or Ray, or in simulation."""
