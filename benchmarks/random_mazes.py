"""Writes six mazes, each with a start and a goal in far-apart rooms, and a study of them.

python benchmarks/random_mazes.py DIR && ar4e study DIR/pairs.toml --out DIR/study
"""

import itertools
import math
import random
import sys
from pathlib import Path

from ar4e.envs.doom.maze import make_maze_wad

ROOMS = [
    (240, -176), (464, -176), (688, -176), (464, 48), (688, 48),
    (1040, 48), (1040, -176), (464, -464), (544, -672),
]  # fmt: skip
MIN_DISTANCE = 600  # map units in a straight line; the sparse maze's start and goal are 819 apart

output_directory, rng = Path(sys.argv[1]), random.Random(2028)
output_directory.mkdir(parents=True, exist_ok=True)
pairs = [pair for pair in itertools.permutations(ROOMS, 2) if math.dist(*pair) > MIN_DISTANCE]
names = []
for start, goal in rng.sample(pairs, 6):
    names.append(f"from_{start[0]}_{start[1]}_to_{goal[0]}_{goal[1]}.wad")
    heading = rng.uniform(0, 356)
    (output_directory / names[-1]).write_bytes(make_maze_wad(start, (heading, heading + 3.6), goal))
settings = 'workers = 1\nseed = 401\nsteps = "500k"\nstop_success = 0.95\nstop_window = 100\n'
(output_directory / "pairs.toml").write_text(f"{settings}\n[grid]\nenv = {names}\n")
