"""Turns a `Config` into one worker's components. No other module reads all of the settings."""

from dataclasses import dataclass

import torch

from ar4e.bonuses import Bonus, build_bonus
from ar4e.bonuses.contrastive import TemporalContrastiveEncoder
from ar4e.collector import Collector
from ar4e.config import (
    BonusSettings,
    Config,
    CriticSettings,
    LearnerSettings,
    PolicySettings,
    PPOSettings,
    get_code_name,
)
from ar4e.datasets import read_demonstrations
from ar4e.distributed.communicator import Communicator
from ar4e.envs.description import EnvDescription
from ar4e.envs.vector import PipelinedVectorEnv, VectorEnv, derive_seeds
from ar4e.errors import Ar4eError
from ar4e.learners.a3c import A3C
from ar4e.learners.base import Learner, LearnerContext
from ar4e.learners.critic_replay import CriticReplay
from ar4e.learners.embedding_trainer import EmbeddingTrainer
from ar4e.learners.extrinsic_critic import ExtrinsicCritic
from ar4e.learners.imitation import Imitation
from ar4e.learners.ppo import PPO
from ar4e.learners.self_imitation import SelfImitation
from ar4e.networks.actor_critic import ActorCritic, make_actor
from ar4e.networks.runtime import resolve_precision
from ar4e.networks.weights import get_weights, load_weights
from ar4e.optim import FlatOptimizer
from ar4e.replay_buffer import ReplayBuffer
from ar4e.replay_sizes import compute_elite_capacity, compute_replay_depth
from ar4e.runs.checkpoint import Arrays
from ar4e.user_code import check_constructor

_ENV_STREAM, _ACTION_STREAM = 0, 1  # of a run's seed


@dataclass
class Trainable:
    """A learner and the bonus that it trains: all that a checkpoint stores."""

    learner: Learner
    bonus: Bonus | None
    optimizers: list[FlatOptimizer]

    def check_finite(self) -> None:
        """Raise an error if a loss was NaN. The policy is last, as the others' NaN reaches it."""
        for optimizer in sorted(self.optimizers, key=lambda optimizer: optimizer.name == "policy"):
            optimizer.check_finite()

    def export_arrays(self, rank: int) -> Arrays:
        """Return a worker's part of a checkpoint. Only worker 0's has the networks."""
        state = self.learner.state_dict()
        if rank == 0:
            state |= get_weights(self.learner.actor, "policy")
            state |= {} if self.bonus is None else get_weights(self.bonus, "bonus")
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in state.items()}


def build_trainable(
    config: Config, env: EnvDescription, communicator: Communicator, arrays: Arrays
) -> Trainable:
    """Build the networks and the learner.

    Args:
        config: The run's settings, with the user's classes imported.
        env: The environment.
        communicator: This worker's endpoint.
        arrays: A whole checkpoint, only its networks (`init_from`), or nothing.
    """
    precision = resolve_precision(config.precision, config.device)
    torch.manual_seed(config.seed)  # every worker starts from the same weights
    actor = make_actor(env.spaces, config.select(PolicySettings), precision, config.learner)
    bonus = None
    if config.uses_bonus:
        bonus = build_bonus(env.spaces, config.select(BonusSettings), precision).to(config.device)
        load_weights(bonus, "bonus", arrays)
        if config.uses_critic and config.explorer_share:
            actor.add_explorer_heads()
    load_weights(actor.to(config.device), "policy", arrays)

    settings = config.select(LearnerSettings)
    # Workers exchange their gradients through the host, which a graph cannot do.
    graph_device = _get_graph_device(config) if communicator.world_size == 1 else None
    context = LearnerContext(
        actor, bonus, settings, communicator, config.agents, precision, graph_device, config.steps
    )
    learner = _build_learner(config, env, context)
    if any(not name.startswith(("policy.", "bonus.")) for name in arrays):
        learner.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    elif isinstance(learner, PPO) and learner.imitation:
        learner.pretrain()
    return Trainable(learner, bonus, context.optimizers)


def build_collector(
    config: Config,
    envs: VectorEnv | PipelinedVectorEnv,
    learner: Learner,
    communicator: Communicator,
    steps_done: int,
) -> Collector:
    """Seed this worker's actions and environments, and reset the environments."""
    # `steps_done` is part of each seed, so that a resumed run does not repeat its first episodes.
    env_indices = communicator.get_shard(config.agents)
    (action_seed,) = derive_seeds(config.seed, (_ACTION_STREAM, steps_done), [communicator.rank])
    torch.manual_seed(action_seed)
    env_seeds = derive_seeds(config.seed, (_ENV_STREAM, steps_done), env_indices)
    graph_device = _get_graph_device(config) if type(learner.actor) is ActorCritic else None
    return Collector(
        envs,
        env_seeds,
        learner.actor,
        config.rollout,
        config.noise_steps,
        env_indices.start,
        graph_device,
    )


def _get_graph_device(config: Config) -> torch.device | None:
    """A user's encoder may run any Python, which a graph would not repeat."""
    return None if config.encoder else torch.device(config.device)


def _build_learner(config: Config, env: EnvDescription, context: LearnerContext) -> Learner:
    depth = compute_replay_depth(
        env.spaces, config.replay_mib, config.agents, config.rollout, env.time_limit
    )
    replay = ReplayBuffer(depth * len(context.env_indices))
    modules = [] if context.bonus is None else context.bonus.modules()
    embedding = next((m for m in modules if isinstance(m, TemporalContrastiveEncoder)), None)
    learner: Learner
    if config.learner == "a3c":
        learner = A3C(context)
    elif config.learner == "ppo":
        critic = imitation = self_imitation = None
        if config.uses_critic:
            critic = _build_critic(config, env, context, embedding, replay)
            embedding = critic.embedding
            # On images a loop seldom closes, so the wandering would be cloned too.
            if config.self_imitation and not (env.spaces.images or config.recurrent):
                self_imitation = SelfImitation(
                    context, config.self_imitation, critic.replay, embedding
                )
        if config.demonstrations:
            imitation = Imitation(context, read_demonstrations(config.demonstrations, env.spaces))
        settings = config.select(PPOSettings), config.select(CriticSettings)
        learner = PPO(context, *settings, critic, imitation, self_imitation)
    else:
        learner = _build_user_learner(config, context)
    if embedding is not None:
        embedding.replay, embedding.fills_replay = replay, not config.uses_critic
        if learner.is_synchronous:
            embedding.communicator = context.communicator
    return learner


def _build_critic(
    config: Config,
    env: EnvDescription,
    context: LearnerContext,
    embedding: TemporalContrastiveEncoder | None,
    replay: ReplayBuffer,
) -> ExtrinsicCritic:
    embedding_trainer = None
    if embedding is None:
        settings = config.select(BonusSettings)
        embedding = TemporalContrastiveEncoder(env.spaces, settings, context.precision)
        embedding_trainer = EmbeddingTrainer(
            context, embedding.to(config.device), config.bonus_updates
        )
    elite_capacity = compute_elite_capacity(replay.capacity, env.time_limit)
    critic_replay = CriticReplay(context, replay, ReplayBuffer(elite_capacity))
    return ExtrinsicCritic(
        context, config.select(CriticSettings), embedding, critic_replay, embedding_trainer
    )


def _build_user_learner(config: Config, context: LearnerContext) -> Learner:
    assert isinstance(config.learner, type)
    with check_constructor("learner", config.learner, config.learner_kwargs):
        learner = config.learner(context, **config.learner_kwargs)
    members = ("actor", "is_synchronous", "update", "state_dict", "load_state_dict")
    if missing := [name for name in members if not hasattr(learner, name)]:
        raise Ar4eError(
            f"learner={get_code_name(config.learner)} lacks {', '.join(missing)}; "
            "see ar4e.learners.Learner"
        )
    return learner
