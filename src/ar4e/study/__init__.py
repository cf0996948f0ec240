"""Many runs from one command: planned, executed locally or on Ray, and reported."""

from ar4e.study.built_in import BUILT_IN_STUDIES
from ar4e.study.plan import read_study
from ar4e.study.scheduler import describe_study, run_study

__all__ = ["BUILT_IN_STUDIES", "describe_study", "read_study", "run_study"]
