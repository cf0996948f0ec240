"""Drive a Gymnasium task with an exported policy, using neither ar4e nor PyTorch.

ar4e train --env CartPole-v1 --steps 100k --out runs/pole
ar4e export runs/pole --out policy.onnx
python examples/onnx_policy.py policy.onnx CartPole-v1
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import onnxruntime


class OnnxPolicy:
    """Calls the exported graph on one observation at a time, and carries an LSTM's state."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        entries = self.session.get_modelmeta().custom_metadata_map
        self.fields = json.loads(entries["observation_space"])
        self.action_space = json.loads(entries["action_space"])
        self.environment = json.loads(entries["environment"])
        self.reset()

    def reset(self):
        """Start an episode. Only a recurrent policy has the input `state`."""
        self.state = {
            node.name: np.zeros((1, *node.shape[1:]), np.float32)
            for node in self.session.get_inputs()
            if node.name == "state"
        }

    def act(self, observation):
        """Return the most likely action, in the environment's units."""
        inputs = {}
        for name, field in self.fields.items():
            value = observation
            for key in field["keys"]:
                value = value[key]
            inputs[name] = np.asarray(value, field["dtype"])[None]
        _logits, actions, *next_state = self.session.run(None, inputs | self.state)
        self.state = dict(zip(self.state, next_state, strict=True))
        return actions.astype(self.action_space["dtype"])[0]


def make_env(env_id, environment):
    """Make the environment as in training. Add the run's own wrappers here, if it had any."""
    if environment["wrappers"] or environment["image_size"]:
        raise SystemExit(f"extend make_env() to reproduce this environment: {environment}")
    env = gym.make(env_id, **environment["kwargs"])
    if (environment["frame_stack"] or 1) > 1:
        env = gym.wrappers.FrameStackObservation(env, environment["frame_stack"])
    return env


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", help="the ONNX file")
    parser.add_argument("env_id", help="the Gymnasium id")
    parser.add_argument("--episodes", type=int, default=5)
    arguments = parser.parse_args()

    policy = OnnxPolicy(arguments.policy)
    print("trained on", policy.environment)
    with make_env(arguments.env_id, policy.environment) as env:
        for seed in range(arguments.episodes):
            observation, _ = env.reset(seed=seed)
            policy.reset()
            episode_return, terminated, truncated = 0.0, False, False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
                episode_return += reward
            print(f"episode {seed}: return {episode_return:g}")


if __name__ == "__main__":
    main()
