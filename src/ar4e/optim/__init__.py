"""Adam on flat vectors, synchronized or shared between workers."""

from ar4e.optim.flat import FlatOptimizer
from ar4e.optim.shared import SharedOptimizer

__all__ = ["FlatOptimizer", "SharedOptimizer"]
