"""Prints the steps a second of Sample Factory, with no curiosity model: appo.py SECONDS"""

import sys
import time

from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.context import global_model_factory
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.encoder import Encoder
from sample_factory.train import make_runner
from work import AGENTS, FEATURES, ROLLOUT, MyWayHome, make_poster_encoder

WARM_UP_UPDATES = 5
SETTINGS = {
    "env": "maze",
    "device": "cpu",
    "rnn_type": "lstm",
    "rnn_size": 256,
    "rollout": ROLLOUT,
    "recurrence": ROLLOUT,
    "batch_size": ROLLOUT * AGENTS,
    "num_epochs": 1,
    "num_workers": 2,
    "num_envs_per_worker": AGENTS // 2,
    "obs_scale": 255,
    "normalize_input": False,
    "decorrelate_envs_on_one_worker": False,
    "decorrelate_experience_max_seconds": 0,
}


class PosterEncoder(Encoder):
    def __init__(self, cfg, space):
        super().__init__(cfg)
        self.layers = make_poster_encoder()

    def forward(self, observations):
        return self.layers(observations["obs"])

    def get_out_size(self):
        return FEATURES


class Stopwatch(AlgoObserver):
    start = rate = None

    def on_training_step(self, runner, updates):
        now, steps = time.perf_counter(), runner.env_steps.get(0, 0)
        if updates >= WARM_UP_UPDATES and not self.start:
            self.start = now, steps
        elif self.start and not self.rate and now - self.start[0] > float(sys.argv[1]):
            self.rate = (steps - self.start[1]) / (now - self.start[0])
            runner.cfg.train_for_env_steps = 0


if __name__ == "__main__":
    register_env("maze", MyWayHome)
    global_model_factory().register_encoder_factory(PosterEncoder)
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    runner = make_runner(parse_full_cfg(parse_sf_args(flags)[0], flags))[1]
    runner.register_observer(stopwatch := Stopwatch())
    runner.init()
    runner.run()
    print(stopwatch.rate)
