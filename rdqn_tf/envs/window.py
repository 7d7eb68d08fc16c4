"""Displays rendered frames in a pygame window."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from rdqn_tf.utils.errors import UsageError


class Window:
    """A window that opens at the first frame and limits the frame rate."""

    def __init__(self, title: str, frames_per_second: float) -> None:
        self._title = title
        self._rate = frames_per_second
        self._screen: Any = None

    def show(self, frame: np.ndarray) -> None:
        """Draws an [H, W, 3] uint8 frame. Raises `KeyboardInterrupt` on a close event."""
        import pygame

        if self._screen is None:
            _initialize_display(pygame)
            pygame.display.set_caption(self._title)
            self._screen = pygame.display.set_mode((frame.shape[1], frame.shape[0]))
            self._clock = pygame.time.Clock()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        self._screen.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        self._clock.tick(self._rate)

    def close(self) -> None:
        """Closes the window if it is open."""
        if self._screen is not None:
            import pygame

            pygame.display.quit()
            self._screen = None


def _initialize_display(pygame: Any) -> None:
    try:
        pygame.display.init()
        has_display = pygame.display.get_driver() not in ("dummy", "offscreen")
    except pygame.error:
        has_display = False
    if not has_display and "SDL_VIDEODRIVER" not in os.environ:
        raise UsageError("Cannot open a window: no display is available. Use --video instead.")
