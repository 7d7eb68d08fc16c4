"""Adapts the games of the PyGame Learning Environment (PLE), an optional dependency."""

from __future__ import annotations

import os
from typing import Any

import gymnasium
import numpy as np
import tree

from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


class PLEEnv(gymnasium.Env[np.ndarray, Any]):
    """Adapts a PLE game.

    Args:
        game: A class in `ple.games`, such as "Catcher".
        pixels: Whether to observe the screen instead of the game's state features, sorted by name.
        render_mode: "rgb_array".
        **game_kwargs: Keyword arguments for the game's constructor.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        game: str = "Catcher",
        pixels: bool = False,
        render_mode: str | None = None,
        **game_kwargs: Any,
    ) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        try:
            import ple.games
        except ModuleNotFoundError as error:
            raise UsageError(
                "PLE is not installed, and it is not on PyPI. Clone "
                "github.com/ntasfi/PyGame-Learning-Environment and run `pip install -e` on it."
            ) from error
        game_names = [name for name, value in vars(ple.games).items() if isinstance(value, type)]
        checks.check_choice("PLEEnv.game", game, game_names)
        self._ple = ple.PLE(getattr(ple.games, game)(**game_kwargs), display_screen=False)
        # PLE draws every game on pygame's one display; instances must not share it.
        self._ple.game.screen = self._ple.game.screen.copy()
        self._ple.game.init()
        self._actions = self._ple.getActionSet()
        self._pixels = pixels
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self._game = game
        self._shape: tuple[int, ...] | None = None
        observation = self._get_observation()
        self._shape = observation.shape
        low, high = (0, 255) if pixels else (-np.inf, np.inf)
        self.observation_space = gymnasium.spaces.Box(
            low, high, observation.shape, observation.dtype.type
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._ple.game.rng.seed(self.np_random.integers(2**32))
        self._ple.reset_game()
        self._ple.act(self._ple.NOOP)  # PLE draws nothing until a step is taken.
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self._ple.act(self._actions[action])
        return self._get_observation(), float(reward), bool(self._ple.game_over()), False, {}

    def render(self) -> Any:
        import pygame

        return pygame.surfarray.array3d(self._ple.game.screen).swapaxes(0, 1)

    def _get_observation(self) -> np.ndarray:
        if self._pixels:
            return np.asarray(self.render())
        state = self._ple.game.getGameState()
        if state is None:
            raise UsageError(f"The PLE game {self._game} has no state features. Pass pixels=True.")
        features = np.hstack([np.ravel(leaf) for leaf in tree.flatten(state)]).astype(np.float32)
        if self._shape not in (None, features.shape):
            raise UsageError(
                f"The shape of {self._game}'s state features changed from {self._shape} to "
                f"{features.shape}, but a network requires a fixed shape. Pass pixels=True."
            )
        return features
