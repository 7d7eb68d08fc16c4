"""Copy: reproduce a tape of symbols while observing one cell at a time."""

from __future__ import annotations

from typing import Annotated, Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from rdqn_tf.utils.constraints import Interval, check_arguments

_SYMBOL_COUNT = 5
_MIN_LEVEL, _MAX_LEVEL = 2, 30
_PROMOTION_STREAK = 10
_LETTERS = "ABCDE"
_CELL_SIZE = 16  # In pixels.


class CopyEnv(gymnasium.Env[Any, Any]):
    """The Copy environment of Gym's algorithmic family.

    The observation is the symbol under the read head, or 5 off the tape. Action
    `10 * move + 5 * write + symbol` moves left (0) or right (1) and may write. Tapes hold `level`
    to `level + 2` symbols, and the level rises after ten perfect copies in a row, up to 30.

    Args:
        level: The initial level of this instance's curriculum.
        render_mode: "ansi" or "rgb_array".
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4, "picklable": True}  # noqa: RUF012

    def __init__(
        self,
        level: Annotated[int, Interval(ge=_MIN_LEVEL, le=_MAX_LEVEL)] = _MIN_LEVEL,
        render_mode: str | None = None,
    ) -> None:
        check_arguments(CopyEnv.__init__, {"level": level}, "CopyEnv.")
        self.observation_space = gymnasium.spaces.Discrete(_SYMBOL_COUNT + 1)
        self.action_space = gymnasium.spaces.Discrete(4 * _SYMBOL_COUNT)
        self.render_mode = render_mode
        self.level = level
        self._streak = 0
        self._tape: list[int] = []
        self._written: list[int] = []
        self._head = self._time = 0
        self._return = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        if self._tape:
            self._streak = self._streak + 1 if self._return >= len(self._tape) - 1 else 0
        if self._streak >= _PROMOTION_STREAK and self.level < _MAX_LEVEL:
            self.level += 1
            self._streak = 0
        tape_length = self.level + self.np_random.integers(3)
        self._tape = self.np_random.integers(_SYMBOL_COUNT, size=tape_length).tolist()
        self._written = []
        self._head = self._time = 0
        self._return = 0.0
        return self._tape[0], {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        moves_right, remainder = divmod(int(action), 2 * _SYMBOL_COUNT)
        writes, symbol = divmod(remainder, _SYMBOL_COUNT)
        tape_length = len(self._tape)
        self._time += 1
        reward, terminated = 0.0, False
        if writes:
            is_correct = symbol == self._tape[len(self._written)]
            self._written.append(symbol)
            reward = 1.0 if is_correct else -0.5
            terminated = not is_correct or len(self._written) == tape_length
        self._head += 1 if moves_right else -1
        if self._time > 2 * tape_length + 4:
            reward, terminated = -1.0, True
        self._return += reward
        observation = self._tape[self._head] if 0 <= self._head < tape_length else _SYMBOL_COUNT
        return observation, reward, terminated, False, {}

    def render(self) -> Any:
        tape, output = (
            "".join(_LETTERS[symbol] for symbol in symbols)
            for symbols in (self._tape, self._written)
        )
        lines = [
            " " * (self._head + 1) + "v" if self._head >= -1 else "",
            f" {tape}",
            f" {output}",
        ]
        if self.render_mode != "rgb_array":
            return "\n".join(lines)
        image = Image.new("RGB", ((_MAX_LEVEL + 4) * _CELL_SIZE, 4 * _CELL_SIZE), "white")
        draw = ImageDraw.Draw(image)
        for row, (line, color) in enumerate(zip(lines, ("red", "black", "blue"), strict=True)):
            for column, letter in enumerate(line):
                draw.text(
                    (column * _CELL_SIZE, (row + 0.5) * _CELL_SIZE),
                    letter,
                    color,
                    font_size=_CELL_SIZE - 2,
                )
        return np.asarray(image)
