"""An environment with large frames and no cost of its own."""

import gymnasium as gym
import numpy as np


class Camera(gym.Env):
    action_space = gym.spaces.Discrete(4)

    def __init__(self, side):
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.frames = np.random.default_rng(0).integers(256, size=(4, side, side, 3), dtype="uint8")

    def reset(self, **_):
        return self.frames[0], {}

    def step(self, action):
        return self.frames[action], 0.0, False, False, {}


for side in (84, 266):
    gym.register(f"Camera{side}-v0", "camera:Camera", max_episode_steps=200, kwargs={"side": side})
