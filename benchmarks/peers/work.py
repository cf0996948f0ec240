"""The work that every compared library does. It imports nothing of ar4e, which the peers lack."""

import itertools
import time

import cv2
import gymnasium as gym
import numpy as np
import torch
import vizdoom
from torch import nn

AGENTS, ROLLOUT, FEATURES, ACTIONS = 16, 20, 288, 4
FRAMES = gym.spaces.Box(0, 255, (4, 42, 42), np.uint8)


def make_poster_encoder():
    encoder = nn.Sequential()
    for inputs, outputs in itertools.pairwise((4, 32, 32, 32, 32)):
        encoder.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ELU()])
    return encoder.append(nn.Flatten())


class MyWayHome(gym.Env):
    """The dense maze, rendered and resized as cheaply as ar4e does it."""

    observation_space, action_space = FRAMES, gym.spaces.Discrete(ACTIONS)

    def __init__(self, *_, **__):
        cv2.setNumThreads(0)
        self.engine = vizdoom.DoomGame()
        self.engine.load_config(f"{vizdoom.scenarios_path}/my_way_home.cfg")
        self.engine.set_config(
            "screen_resolution = RES_160X120\nscreen_format = GRAY8\nwindow_visible = false\n"
            "living_reward = 0\navailable_buttons = { MOVE_FORWARD TURN_LEFT TURN_RIGHT }"
        )
        self.engine.init()
        self.button_vectors = np.eye(ACTIONS, ACTIONS - 1, -1).tolist()

    def read_frame(self):
        return cv2.resize(cv2.resize(self.engine.get_state().screen_buffer, (84, 84)), (42, 42))

    def reset(self, **_):
        self.engine.new_episode()
        self.frames = np.stack([self.read_frame()] * 4)
        return self.frames, {}

    def step(self, action):
        reward = self.engine.make_action(self.button_vectors[int(action)], 4)
        if self.engine.is_episode_finished():
            return self.frames, reward, reward > 0, reward <= 0, {}
        self.frames = np.stack([*self.frames[1:], self.read_frame()])
        return self.frames, reward, False, False, {}

    def close(self):
        self.engine.close()


def make_random_rollout(length):
    """Observations, actions and episode ends."""
    generator = torch.Generator().manual_seed(0)
    shape = (length, AGENTS)
    frames = torch.randint(256, (length + 1, AGENTS, *FRAMES.shape), generator=generator).byte()
    ended = torch.rand(shape, generator=generator) < 1 / 525
    return frames, torch.randint(ACTIONS, shape, generator=generator), ended


def measure_rate(work, size, seconds):
    """Units a second of a function that does `size` of them, after a warm-up."""
    for _ in range(3):
        work()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        work()
        calls += 1
    return calls * size / elapsed
