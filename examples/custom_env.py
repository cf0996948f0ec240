"""Train in your own environment, then act with the result."""

import gymnasium as gym
import numpy as np

import ar4e


class Warehouse(gym.Env):
    """A robot crosses a floor to its dock. Only the dock gives reward."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0, 0.1, 2).astype(np.float32)
        return self.position, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.05 * action, 0, 1)
        docked = bool(np.linalg.norm(self.position - 0.8) < 0.1)
        return self.position, float(docked), docked, False, {"is_success": docked}


def make_env():
    return gym.wrappers.TimeLimit(Warehouse(), 100)


run = ar4e.train(ar4e.Config(env=make_env, steps="300k"))

agent, env = ar4e.load(run, seed=0), make_env()
observation, _ = env.reset(seed=0)
terminated = truncated = False
while not (terminated or truncated):
    observation, _, terminated, truncated, info = env.step(agent.act(observation))
print("docked" if info["is_success"] else "lost")
