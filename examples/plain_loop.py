"""A bonus in your own PyTorch loop. The marked lines are all that ar4e adds."""

import gymnasium as gym
import numpy as np
import torch

import ar4e

torch.set_num_threads(1)  # small networks are slower on several
envs = gym.make_vec("MountainCar-v0", 8, "sync")
spaces = envs.single_observation_space, envs.single_action_space

bonus = ar4e.make_bonus("ar4e", *spaces)  # ar4e
optimizer = torch.optim.Adam(bonus.parameters(), 1e-3)  # ar4e
memory = bonus.initial_memory(envs.num_envs)  # ar4e

observation, _ = envs.reset(seed=0)
for update in range(15):
    observations, actions, rewards, ended = [observation], [], [], []
    for _ in range(64):
        actions.append(envs.action_space.sample())  # your policy goes here
        observation, reward, terminated, truncated, _ = envs.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        ended.append(terminated | truncated)

    steps = bonus.transitions(np.stack(observations), np.stack(actions), np.stack(ended))  # ar4e
    outcome = bonus(steps, memory)  # ar4e
    optimizer.zero_grad()
    outcome.loss.backward()  # ar4e
    optimizer.step()

    total = torch.tensor(np.stack(rewards)) + outcome.reward  # [64, 8]: train your policy on this
    print(f"update {update}: reward {total.mean():.3f}, curiosity loss {outcome.loss.item():.3f}")
