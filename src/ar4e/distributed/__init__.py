"""Worker processes, their shared memory and their CPU cores. Nothing here knows about RL."""
