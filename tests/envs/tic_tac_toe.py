"""PettingZoo's tic-tac-toe against a random opponent, as "tests.envs.tic_tac_toe:TicTacToe-v0"."""

import gymnasium
from pettingzoo.classic.tictactoe import tictactoe


class TicTacToeEnv(gymnasium.Env):
    def __init__(self):
        self.game = tictactoe.raw_env()
        self.observation_space = self.game.observation_space("player_1")
        self.action_space = self.game.action_space("player_1")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game.reset()
        return self.game.observe("player_1"), {}

    def step(self, action):
        self.game.step(action)  # An invalid action raises an error.
        if not self.game.terminations["player_1"]:
            valid_actions = self.game.observe("player_2")["action_mask"].nonzero()[0]
            self.game.step(self.np_random.choice(valid_actions))
        reward, terminated = self.game.rewards["player_1"], self.game.terminations["player_1"]
        return self.game.observe("player_1"), reward, terminated, False, {}


gymnasium.register("TicTacToe-v0", TicTacToeEnv)
