"""Evaluation with a video file or a live window."""

from ar4e.video.recording import record_evaluation

__all__ = ["record_evaluation"]
