"""Runs a job: the batch loop for table look-ups, and the trial loop for everything else."""
