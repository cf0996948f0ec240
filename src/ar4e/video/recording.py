"""Evaluation that draws a frame for each step."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import gymnasium as gym
import numpy as np
import torch

from ar4e.agent import restore_bonus
from ar4e.bonuses import Bonus
from ar4e.envs.description import EnvDescription
from ar4e.envs.errors import translate_env_errors
from ar4e.envs.resolve import EnvLike
from ar4e.envs.single import describe_single_env
from ar4e.errors import Ar4eError
from ar4e.evaluation import check_request, evaluate_checkpoint, load_for_evaluation
from ar4e.preprocessing import preprocess_observations, stack_observations
from ar4e.runs.scores import Evaluation
from ar4e.transitions import Observations, make_transition
from ar4e.user_code import TRAINING_SETTINGS, UserCode
from ar4e.video.canvas import Canvas
from ar4e.video.sinks import FrameSink, open_video_file, open_window

DEFAULT_FPS = 30


def record_evaluation(
    run: str | PathLike[str],
    video: str | PathLike[str] | None = None,
    watch: bool = False,
    env: EnvLike | None = None,
    episodes: int = 3,
    seed: int = 0,
    greedy: bool = False,
    **code: Unpack[UserCode],
) -> Evaluation:
    """Evaluate a policy one episode at a time, and draw each step.

    A frame shows the rendered view, the preprocessed observation, the path and the bonus.

    Args:
        run: A run directory, for its latest checkpoint, or the path of one checkpoint.
        video: The `.mp4` or `.gif` file to write. It appears only when it is complete.
        watch: Whether to show the frames in a window.
        env: An environment with the same spaces, in place of the run's own.
        episodes: The number of episodes.
        seed: Seeds the environment and the action sampling.
        greedy: Take the most likely action, and do not sample.
        **code: The run's settings that name your own code, including its `bonus`.

    Returns:
        The statistics over the recorded episodes.
    """
    check_request(episodes, seed)
    if not (video or watch):
        raise Ar4eError("give video=FILE or watch=True; ar4e.evaluate evaluates without either")
    checkpoint, description = load_for_evaluation(run, env, code, TRAINING_SETTINGS)
    description, bonus = describe_single_env(description), restore_bonus(checkpoint)
    with ExitStack() as stack:
        base_env = _make_rendering_env(description)
        fps = base_env.metadata.get("render_fps") or DEFAULT_FPS
        sinks: list[FrameSink] = []
        recorder = _RecordingWrapper(base_env, description, bonus, sinks)
        stack.callback(recorder.close)
        # The encoder starts before the evaluation pins this thread, so it can use other cores.
        if watch:
            sinks.append(stack.enter_context(open_window(fps)))
        if video:
            sinks.append(stack.enter_context(open_video_file(Path(video).expanduser(), fps)))
        return evaluate_checkpoint(
            replace(description, make=lambda: recorder),
            checkpoint,
            episodes,
            seed,
            greedy,
            max_envs=1,
            include_deterministic=False,
        )


def _make_rendering_env(description: EnvDescription) -> gym.Env:
    with translate_env_errors():
        kwargs = {"render_mode": "rgb_array"} if description.takes_render_mode else {}
        env = description.make(**kwargs)
    if env.render_mode != "rgb_array":
        env.close()
        raise Ar4eError(
            "video and watch need an environment that is made with render_mode='rgb_array', but "
            f"it has render_mode={env.render_mode!r}; give as env one that has the same spaces"
        )
    return env


class _RecordingWrapper(gym.Wrapper):
    """Sends a frame of each step to `sinks`, with the raw reward of the frozen `bonus`."""

    def __init__(
        self,
        env: gym.Env,
        description: EnvDescription,
        bonus: Bonus | None,
        sinks: Sequence[FrameSink],
    ) -> None:
        super().__init__(env)
        self._description, self._bonus, self._sinks = description, bonus, sinks
        map_layout = description.map_layout if description.position_key else None
        has_heading = env.metadata.get("position_has_heading", False)
        self._canvas = Canvas(map_layout, has_heading, has_bonus=bonus is not None)
        self._is_closed = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observations = self._preprocess(observation)
        self._memory = self._bonus.initial_memory(1) if self._bonus else {}
        self._canvas.start_episode(self._find_position(info, observation))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        previous_observations, self._observations = (
            self._observations,
            self._preprocess(observation),
        )
        is_done = terminated or truncated  # training gives the last step no bonus
        bonus_reward = None if is_done else self._compute_bonus(previous_observations, action)
        view = np.asarray(self.env.render())
        if view.ndim not in (2, 3):
            raise Ar4eError(f"render() should return an image, but returned {view.tolist()!r:.60}")
        frame = self._canvas.draw_step(
            view,
            {name: batch[0].numpy() for name, batch in self._observations.items()},
            self._find_position(info, observation),
            bonus_reward,
            np.asarray(reward, float).item(),
        )
        for sink in self._sinks:
            sink(frame)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        if not self._is_closed:  # the evaluation closes it too, unless it fails to start
            self._is_closed = True
            self.env.close()

    def _preprocess(self, observation: Any) -> Observations:
        spaces = self._description.spaces
        return preprocess_observations(spaces, stack_observations(spaces, [observation]))

    @torch.no_grad()
    def _compute_bonus(self, previous_observations: Observations, action: Any) -> float | None:
        if self._bonus is None:
            return None
        actions = self._bonus.distribution.from_env(torch.as_tensor(action))
        ended = torch.zeros(1, dtype=torch.bool)
        transition = make_transition(previous_observations, actions, self._observations, ended)
        return self._bonus.assess(transition, self._memory).reward.item()

    def _find_position(self, *sources: Any) -> np.ndarray | None:
        key = self._description.position_key
        for source in sources:
            if isinstance(source, Mapping) and key in source:
                position = np.array(source[key], float).ravel()
                return position if np.isfinite(position).all() else None
        return None
