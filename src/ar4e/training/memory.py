"""Estimating a run's peak memory from its settings, without importing PyTorch."""

import math
from dataclasses import dataclass

from ar4e.config import Config
from ar4e.envs.description import EnvDescription
from ar4e.network_choice import compute_vector_feature_dim, select_network
from ar4e.replay_sizes import compute_elite_capacity, compute_replay_depth, count_critic_rounds
from ar4e.spaces import DiscreteActionSpec, SpaceSpec

IMPORT_BYTES = 150 << 20  # of PyTorch's modules, which the forked workers share
WORKER_BYTES = 60 << 20  # the private memory of each
# The sizes of the built-in components. A test compares them with the components' own constants.
HIDDEN_DIM = 256
EPISODIC_MEMORY_SIZE, EMBEDDING_DIM = 512, 16
EXAMPLE_BUFFER_ROWS = 19_968
GRID_FEATURE_DIM, CATEGORY_COUNT, CELL_DIM = 128, 12, 8


@dataclass(frozen=True)
class MemoryItem:
    """One part of a run's memory.

    Attributes:
        description: What it is, with the settings and values that determine its size.
        byte_count: Its size over all workers.
        is_on_device: Whether it is held by `Config.device`, and not always by the host.
        is_in_workers: Whether it belongs to the workers' address spaces.
    """

    description: str
    byte_count: int
    is_on_device: bool = True
    is_in_workers: bool = True


def estimate_memory(config: Config, env: EnvDescription, env_workers: int = 0) -> list[MemoryItem]:
    """Return the large parts of a run's memory. A user's component counts as a built-in one."""
    spaces, agents, workers = env.spaces, config.agents, config.workers or 1
    feature_dim, action_dim = (
        compute_feature_dim(spaces, config.network),
        _count_action_values(spaces),
    )
    # Weights, gradients and optimizer state, for the policy and for the bonus.
    weight_count = (spaces.vector_size + feature_dim + action_dim) * HIDDEN_DIM
    items = [
        MemoryItem(f"workers={workers}", IMPORT_BYTES + workers * WORKER_BYTES, False),
        MemoryItem(f"env_workers={env_workers}", env_workers * WORKER_BYTES, False, False),
        MemoryItem(f"the networks of workers={workers}", workers * weight_count * 4 * 10),
        MemoryItem(f"the engines of agents={agents}", agents * env.bytes_per_env, False, False),
        MemoryItem(
            f"rollouts of agents={agents} and rollout={config.rollout}, with observations of "
            f"{spaces.observation_bytes:,} bytes and {action_dim:,} action values",
            agents * config.rollout * _estimate_step_bytes(config, spaces),
        ),
    ]
    bonus = config.bonus_name if config.uses_bonus else "none"
    if config.uses_critic or bonus == "episodic":
        items += _estimate_replay(config, env)
    if bonus == "episodic":
        # The embeddings and a copy, and the kernel of one block of steps with two temporaries.
        slot_bytes = 2 * EMBEDDING_DIM * 4 + min(64, config.rollout) * 9
        byte_count = agents * EPISODIC_MEMORY_SIZE * slot_bytes
        items.append(MemoryItem(f"the memory of bonus={bonus} for agents={agents}", byte_count))
    elif bonus == "etd":  # its codes, a copy, and their differences from one step's
        byte_count = agents * EPISODIC_MEMORY_SIZE * 64 * 4 * 3
        items.append(MemoryItem(f"the memory of bonus=etd for agents={agents}", byte_count))
    elif bonus == "e3b":
        description = f"a {feature_dim}×{feature_dim} matrix of bonus=e3b for each of {agents=}"
        items.append(MemoryItem(description, agents * feature_dim**2 * 8))
    return items


def compute_feature_dim(spaces: SpaceSpec, network: str) -> int:
    """Return the output size of the built-in encoder."""
    if (network := select_network(spaces, network)) == "grid":
        return GRID_FEATURE_DIM
    shapes = (image.pooled_shape for image in spaces.images)
    side = 14 if network == "patch" else 16  # of a feature's pixels
    image_dim = sum(32 * math.ceil(h / side) * math.ceil(w / side) for h, w, _ in shapes)
    size = spaces.vector_size
    return image_dim + (size and compute_vector_feature_dim(size, network))


def _estimate_step_bytes(config: Config, spaces: SpaceSpec) -> int:
    """Return the peak memory for each step of a rollout, which is reached during the update."""
    feature_dim = compute_feature_dim(spaces, config.network)
    hidden_dim = HIDDEN_DIM if spaces.images or config.recurrent else feature_dim
    input_values = spaces.vector_size + sum(math.prod(i.pooled_shape) for i in spaces.images)
    activation_values = 4 * input_values + 4 * feature_dim + 2 * hidden_dim
    if (grid := spaces.grid) and select_network(spaces, config.network) == "grid":
        activation_values += grid.size * (CATEGORY_COUNT + 5) + grid.cell_count * CELL_DIM
    activation_values += 300 * config.uses_critic  # its inputs and its hidden layers
    activation_values += 4 * _count_action_values(spaces)  # noise, logits and log-probabilities
    return 2 * spaces.observation_bytes + 4 * activation_values


def _estimate_replay(config: Config, env: EnvDescription) -> list[MemoryItem]:
    spaces, agents, workers = env.spaces, config.agents, config.workers or 1
    depth = compute_replay_depth(spaces, config.replay_mib, agents, config.rollout, env.time_limit)
    row_bytes = spaces.observation_bytes + 10  # with the reward, the return and two flags
    description = (
        f"a replay buffer of {depth:,} steps for each of agents={agents}, which is "
        f"replay_mib={config.replay_mib} or one episode and rollout={config.rollout} if larger"
    )
    items = [MemoryItem(description, depth * agents * row_bytes)]
    if config.uses_critic:
        elite_rows = compute_elite_capacity(depth * agents // workers, env.time_limit)
        input_dim = (
            3 * EMBEDDING_DIM + compute_feature_dim(spaces, config.network) + spaces.vector_size
        )
        example_rows = EXAMPLE_BUFFER_ROWS * count_critic_rounds(spaces)
        # A checkpoint copies the elite episodes, and an example has one float32 input.
        byte_count = workers * (2 * elite_rows * row_bytes + example_rows * input_dim * 4)
        if config.self_imitation and not spaces.images:  # a second buffer, and its copy
            byte_count += workers * 2 * elite_rows * row_bytes
        description = f"the elite and feature buffers of task_critic=true in workers={workers}"
        items.append(MemoryItem(description, byte_count))
    return items


def _count_action_values(spaces: SpaceSpec) -> int:
    actions = spaces.actions
    return sum(actions.counts) if isinstance(actions, DiscreteActionSpec) else len(actions.low)
