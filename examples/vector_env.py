"""Train on a Gymnasium vector environment: any function that takes `num_envs`.

From this directory, `ar4e train --env vector_env:make_envs --agents 64` does the same.
"""

import sys

import gymnasium as gym

import ar4e


def make_envs(num_envs: int) -> gym.vector.VectorEnv:
    """Return CartPole's NumPy implementation, which steps all environments in one call."""
    return gym.make_vec("CartPole-v1", num_envs)


if __name__ == "__main__":
    steps = sys.argv[1] if len(sys.argv) > 1 else "300k"
    run = ar4e.train(ar4e.Config(env=make_envs, preset="ppo", agents=64, steps=steps))
    print(ar4e.evaluate(run, env=make_envs, episodes=64))
