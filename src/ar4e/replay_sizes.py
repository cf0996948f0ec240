"""The sizes of the replay buffers. The memory check reads them without importing PyTorch."""

from ar4e.spaces import SpaceSpec

MAX_CAPACITY = 100_000  # small observations would otherwise retain data from obsolete policies
# Of a longer episode only the end is retained; discounting leaves nothing of earlier steps.
MAX_EPISODE_ROWS = 4096
UNKNOWN_EPISODE_ROWS = 1000  # assumed for an environment that states no time limit
MAX_ELITE_EPISODE_ROWS = 1024  # every checkpoint holds each worker's elite buffer
ELITE_BUFFER_RATIO = 8  # the elite episodes get this much less capacity than the recent steps
GOAL_CRITIC_ROUNDS = 3


def count_critic_rounds(spaces: SpaceSpec) -> int:
    """Return the critic's rounds for each rollout. A sequence shows it only one of many goals."""
    return GOAL_CRITIC_ROUNDS if spaces.has_goal else 1


def compute_replay_capacity(spaces: SpaceSpec, replay_mib: int) -> int:
    """Return the number of rows that fit in `replay_mib`."""
    return min(MAX_CAPACITY, (replay_mib << 20) // spaces.observation_bytes)


def compute_episode_rows(time_limit: int | None) -> int:
    """Return the rows that one whole episode needs, with its final observation."""
    return min(time_limit or UNKNOWN_EPISODE_ROWS, MAX_EPISODE_ROWS) + 1


def compute_replay_depth(
    spaces: SpaceSpec, replay_mib: int, agents: int, rollout: int, time_limit: int | None
) -> int:
    """Return the rows for each environment: enough for a whole episode and the rollout after it."""
    min_depth = compute_episode_rows(time_limit) + rollout
    return max(compute_replay_capacity(spaces, replay_mib) // agents, min_depth)


def compute_elite_capacity(replay_capacity: int, time_limit: int | None) -> int:
    """Return the rows of a worker's elite buffer, given those of its buffer of recent steps."""
    episode_rows = min(compute_episode_rows(time_limit), MAX_ELITE_EPISODE_ROWS)
    return max(replay_capacity // ELITE_BUFFER_RATIO, episode_rows)
