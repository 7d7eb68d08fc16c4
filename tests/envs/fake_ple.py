"""A stand-in for the PyGame Learning Environment, which cannot be installed from PyPI.

As in PLE, all games are given one shared surface, the screen is drawn only by `act`, actions are
key codes with None as the no-op, and `getGameState` may return None.
"""

import types

import numpy as np
import pygame

WIDTH, HEIGHT = 12, 8
_SHARED_SCREEN = pygame.Surface((WIDTH, HEIGHT))


class Catcher:
    """A fruit falls one row in each step. Catching it in the last row has a reward of 1."""

    def __init__(self, paddle_speed=1):
        self.paddle_speed = paddle_speed
        self.actions = {"left": pygame.K_a, "right": pygame.K_d}

    def init(self):
        self.paddle_x, self.fruit = WIDTH // 2, [self.rng.randint(WIDTH), 0]

    def getGameState(self):
        return {"paddle_x": self.paddle_x, "fruit": list(self.fruit)}

    def game_over(self):
        return self.fruit[1] == HEIGHT - 1

    def step(self, key):
        direction = {pygame.K_a: -1, pygame.K_d: 1, None: 0}[key]
        self.paddle_x += self.paddle_speed * direction
        self.fruit[1] += 1
        self.screen.fill("black")
        self.screen.set_at(self.fruit, (255, 0, 0))
        return int(self.game_over() and self.paddle_x == self.fruit[0])


class Pixelcopter(Catcher):
    """Has no state features."""

    def getGameState(self):
        return None


class Snake(Catcher):
    """Has more state features in each step."""

    def getGameState(self):
        return {"body": [0] * (1 + self.fruit[1])}


class PLE:
    NOOP = None

    def __init__(self, game, display_screen):
        assert not display_screen
        self.game = game
        game.rng, game.screen = np.random.RandomState(24), _SHARED_SCREEN
        game.init()

    def getActionSet(self):
        return [*self.game.actions.values(), self.NOOP]

    def act(self, action):
        return self.game.step(action)

    def game_over(self):
        return self.game.game_over()

    def reset_game(self):
        self.game.init()


games = types.ModuleType("ple.games")
vars(games).update(Catcher=Catcher, Pixelcopter=Pixelcopter, Snake=Snake)
