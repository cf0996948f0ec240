"""Train on EnvPool's C++ environments. This needs `pip install envpool`.

From this directory, `ar4e train --env envpool_env:make_envs --agents 64` does the same.
"""

import sys

import envpool
import gymnasium as gym

import ar4e


def make_envs(num_envs: int) -> gym.vector.VectorEnv:
    """Return one worker's pool. ar4e seeds it, and each worker has one core."""
    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)


if __name__ == "__main__":
    steps = sys.argv[1] if len(sys.argv) > 1 else "300k"
    run = ar4e.train(ar4e.Config(env=make_envs, preset="ppo", agents=64, steps=steps))
    print(ar4e.evaluate(run, env=make_envs, episodes=64))
