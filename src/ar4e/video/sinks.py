"""Destinations for frames: a video file or a window."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.video.canvas import HEIGHT, WIDTH

FrameSink = Callable[[np.ndarray], None]  # takes a [HEIGHT, WIDTH, 3] uint8 frame

_ENCODER_ARGUMENTS = {
    ".mp4": ("-c:v", "libx264", "-preset", "superfast", "-pix_fmt", "yuv420p"),
    # Half size, with a palette for each frame: a global palette would buffer the entire video.
    ".gif": (
        "-filter_complex",
        "scale=iw/2:-1:flags=area,split[a][b];[a]palettegen=64:stats_mode=single[p];"
        "[b][p]paletteuse=new=1:dither=none",
    ),
}


@contextmanager
def open_video_file(path: Path, fps: float) -> Iterator[FrameSink]:
    """Encode frames with FFmpeg. The file appears only if the block succeeds."""
    suffix = path.suffix.lower()
    if suffix not in _ENCODER_ARGUMENTS:
        raise Ar4eError(f"video should end in .mp4 or .gif (got {path})")
    with translate_file_errors("write", path):
        temporary_directory = tempfile.TemporaryDirectory(prefix=".ar4e-", dir=path.parent)
    with temporary_directory:
        partial_path = Path(temporary_directory.name, f"video{suffix}").absolute()
        encoder = subprocess.Popen(
            (
                *(imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-f", "rawvideo"),
                *("-pix_fmt", "rgb24", "-s", f"{WIDTH}x{HEIGHT}", "-r", str(fps), "-i", "-"),
                *(*_ENCODER_ARGUMENTS[suffix], f"file:{partial_path}"),
            ),
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pipesize=1 << 20,  # a frame is 24 times the default pipe size
        )

        def write_frame(frame: np.ndarray) -> None:
            assert encoder.stdin
            with suppress(BrokenPipeError):  # the encoder's own error is raised below
                encoder.stdin.write(frame.data)

        try:
            yield write_frame
        finally:
            _, stderr = encoder.communicate()
        if encoder.returncode:
            raise Ar4eError(f"cannot write {path}: {stderr.decode(errors='replace').strip()}")
        with translate_file_errors("write", path):
            partial_path.replace(path)


@contextmanager
def open_window(fps: float) -> Iterator[FrameSink]:
    """Show frames at `fps`. Closing the window raises `KeyboardInterrupt`, as Ctrl-C does."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    with suppress(pygame.error):
        pygame.display.init()
    try:
        # Without a display, SDL falls back to a driver that shows nothing.
        if not pygame.display.get_init() or pygame.display.get_driver() in ("offscreen", "dummy"):
            raise Ar4eError("--watch needs a display, and there is none; use --video FILE.mp4")
        surface, clock = pygame.display.set_mode((WIDTH, HEIGHT)), pygame.time.Clock()
        pygame.display.set_caption("ar4e")

        def show_frame(frame: np.ndarray) -> None:
            if pygame.event.get(pygame.QUIT):
                raise KeyboardInterrupt
            pygame.event.clear()
            pygame.surfarray.blit_array(surface, frame.swapaxes(0, 1))
            pygame.display.flip()
            clock.tick(fps)

        yield show_frame
    finally:
        pygame.display.quit()
