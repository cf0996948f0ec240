"""Environments: resolving their names, preprocessing them and stepping them in batches."""
