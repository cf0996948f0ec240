"""The run directory: settings, logs and checkpoints. Nothing here imports PyTorch."""
