"""Pixelcopter: fly through a cave, after the PyGame Learning Environment's game."""

from __future__ import annotations

import math
from typing import Any

import gymnasium
import numpy as np

from rdqn_tf.envs.window import Window

_SCREEN_SIZE = 48
_FLAP_ACTION = 0
_PLAYER_X = 16
_SCROLL_SPEED = 0.64
_COLUMNS_PER_BATCH = 48
_GREEN, _WHITE = (120, 240, 80), (255, 255, 255)
_GREEN_GRAY_LEVEL, _WHITE_GRAY_LEVEL = 204, 255
_WINDOW_SCALE = 8


class Cave:
    """The game state. x increases rightward and y downward. A column or block is [x, center y]."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._random = rng
        self.y, self.velocity = 24.0, 0.0
        self.blocks = [self._sample_block()]
        self.columns = self._sample_columns(2)

    def step(self, flap: bool) -> tuple[float, bool]:
        """Advances one frame, and returns the reward and whether the player crashed."""
        self.velocity = 0.99 * (self.velocity + (-0.56 if flap else 0.0576))
        self.y = y = self.y + self.velocity
        for column in self.columns:
            column[0] -= _SCROLL_SPEED
        for block in self.blocks:
            block[0] -= _SCROLL_SPEED

        has_crashed = not 6 <= y <= 42
        for center in _get_centers_at_player(self.blocks):
            has_crashed |= center - 4 <= int(y) <= center + 5
        for center in _get_centers_at_player(self.columns):
            has_crashed |= y <= center - 9.6 or y >= center + 12

        reward = -5.0 if has_crashed else 0.0
        if len(self.blocks) == 1 and self.blocks[0][0] <= _PLAYER_X:
            reward += 1
            self.blocks.append(self._sample_block())
        if self.blocks[0][0] <= -4:
            del self.blocks[0]
        while self.columns[0][0] <= -4:
            del self.columns[0]
            reward += 1
        if len(self.columns) <= 13:
            self.columns += self._sample_columns(50)
        return reward, has_crashed

    def get_features(self) -> tuple[float, ...]:
        """Returns the original game's seven features. Its "top" of a block is the center."""
        center = _get_centers_at_player(self.columns)[0]
        block_x, block_y = next(block for block in self.blocks if block[0] > _PLAYER_X)
        y = self.y
        distances = (y - (center - 12), center + 12 - y, block_x - _PLAYER_X)
        return (y, self.velocity, *distances, block_y, block_y + 9)

    def draw_screen(self, grayscale: bool) -> np.ndarray:
        """Returns the screen as a [48, 48] or [48, 48, 3] uint8 array."""
        screen = np.zeros(
            (_SCREEN_SIZE, _SCREEN_SIZE) if grayscale else (_SCREEN_SIZE, _SCREEN_SIZE, 3), np.uint8
        )
        white, green = (_WHITE_GRAY_LEVEL, _GREEN_GRAY_LEVEL) if grayscale else (_WHITE, _GREEN)
        screen[_make_clipped_slice(int(self.y) - 1, 2), _PLAYER_X - 1 : _PLAYER_X + 1] = white
        for x, center in self.blocks:
            screen[_make_clipped_slice(center - 4, 9), _make_clipped_slice(int(x) - 2, 4)] = green
        for x, center in self.columns:
            if x >= _SCREEN_SIZE + 2:
                break
            x_slice = _make_clipped_slice(int(x) - 2, 4)
            screen[: center - 12, x_slice] = screen[center + 14 :, x_slice] = green
        return screen

    def _sample_block(self) -> list[Any]:
        return [float(self._random.integers(48, 72)), int(self._random.integers(12, 36))]

    def _sample_columns(self, first_x: int) -> list[list[Any]]:
        frequency = 0.09375 + self._random.uniform(-0.01, 0.01)
        phases = self._random.uniform(0, 0.5, _COLUMNS_PER_BATCH).tolist()
        x_positions = range(first_x, first_x + 4 * _COLUMNS_PER_BATCH, 4)
        return [
            [float(x), int(24 + 6 * math.sin(frequency * x + phase))]
            for x, phase in zip(x_positions, phases, strict=True)
        ]


def _get_centers_at_player(obstacles: list[list[Any]]) -> list[int]:
    """Returns the center y of each obstacle at the player's x. `obstacles` is sorted by x."""
    centers = []
    for x, center in obstacles:
        if x >= 19:
            break
        if x >= 14:
            centers.append(center)
    return centers


def _make_clipped_slice(start: int, length: int) -> slice:
    return slice(max(start, 0), max(start + length, 0))


class PixelcopterEnv(gymnasium.Env[np.ndarray, Any]):
    """Pixelcopter with pixel observations. Action 0 flaps and action 1 does nothing.

    Args:
        grayscale: Whether to observe a [48, 48] grayscale image instead of a [48, 48, 3] RGB one.
        render_mode: "rgb_array", or "human" for a window.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30, "picklable": True}  # noqa: RUF012

    def __init__(self, grayscale: bool = False, render_mode: str | None = None) -> None:
        shape = (_SCREEN_SIZE, _SCREEN_SIZE) if grayscale else (_SCREEN_SIZE, _SCREEN_SIZE, 3)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.render_mode = render_mode
        self._grayscale = grayscale
        self._window = Window("Pixelcopter", self.metadata["render_fps"])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cave = Cave(self.np_random)
        return self._render_and_observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, has_crashed = self.cave.step(action == _FLAP_ACTION)
        return self._render_and_observe(), reward, has_crashed, False, {}

    def render(self) -> Any:
        frame = self.cave.draw_screen(grayscale=False)
        if self.render_mode != "human":
            return frame
        self._window.show(frame.repeat(_WINDOW_SCALE, axis=0).repeat(_WINDOW_SCALE, axis=1))
        return None

    def close(self) -> None:
        self._window.close()

    def _render_and_observe(self) -> np.ndarray:
        if self.render_mode == "human":
            self.render()
        return self._get_observation()

    def _get_observation(self) -> np.ndarray:
        return self.cave.draw_screen(self._grayscale)


class PixelcopterStateEnv(PixelcopterEnv):
    """Pixelcopter with seven unnormalized features as its observation.

    They are the player's height and velocity, its distances to the ceiling and the floor, and the
    next block's distance, center and center + 9.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        # The speed stays below 7 pixels per step upward, and below 2 downward.
        low = np.array([-1, -7, -8, -12, 0, 12, 21], np.float32)
        high = np.array([44, 2, 36, 32, 56, 35, 44], np.float32)
        self.observation_space = gymnasium.spaces.Box(low, high)

    def _get_observation(self) -> np.ndarray:
        return np.array(self.cave.get_features(), np.float32)
