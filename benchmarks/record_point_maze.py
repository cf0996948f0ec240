"""Records five episodes of a scripted controller in studies/point-maze.toml's task, with Minari."""

import tomllib
from pathlib import Path

import gymnasium as gym
import gymnasium_robotics
import minari
import numpy as np

CORNER_CELLS = ((1, 3), (3, 3))

gym.register_envs(gymnasium_robotics)
settings = tomllib.loads((Path(__file__).parent / "studies/point-maze.toml").read_text())
env = minari.DataCollector(gym.make(settings["env"], **settings["env_kwargs"]))
rng = np.random.default_rng(0)
for seed in range(5):
    observation, _ = env.reset(seed=seed)
    waypoints = [env.unwrapped.maze.cell_rowcol_to_xy(cell) for cell in CORNER_CELLS]
    waypoints.append(observation["desired_goal"])
    terminated = truncated = False
    while not (terminated or truncated):
        position, velocity = observation["observation"].reshape(2, 2)
        if len(waypoints) > 1 and np.linalg.norm(waypoints[0] - position) < 0.4:
            del waypoints[0]
        force = 5 * (waypoints[0] - position) - velocity + rng.normal(0, 0.2, 2)
        observation, _, terminated, truncated, _ = env.step(force.clip(-1, 1).astype(np.float32))
dataset = env.create_dataset("point-maze/scripted-v0", algorithm_name="waypoint controller")
print(f"{dataset.id}: {dataset.total_steps} steps")
