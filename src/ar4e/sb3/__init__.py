"""ar4e's bonuses for Stable-Baselines3: `PPO("CnnPolicy", VecCuriosity(venv))`."""

from ar4e.errors import require_extra

with require_extra("sb3"):
    from ar4e.sb3.vec_curiosity import VecCuriosity

__all__ = ["VecCuriosity"]
