"""An environment that owns subprocesses. Its worker processes import no TensorFlow from here."""

import multiprocessing
import os
import subprocess
import time

from tests.cue_envs import BinaryCueEnv


class SimulatorCueEnv(BinaryCueEnv):
    """Starts two subprocesses. `close` takes a second, and logs the simulator's exit code."""

    def __init__(self, log_path):
        super().__init__()
        child = multiprocessing.get_context("spawn").Process(target=os.getpid)
        child.start()
        child.join()
        self.log_path, self.simulator = log_path, subprocess.Popen(["sleep", "60"])

    def close(self):
        time.sleep(1)
        self.simulator.terminate()
        with open(self.log_path, "a") as log:
            print(self.simulator.wait(), file=log)
