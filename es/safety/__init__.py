"""What may change in a program, and the checks that a build has changed nothing else."""
