"""Converts the pickled vector environments of formats 1 and 2 to `envs.snapshots`' format."""

from __future__ import annotations

import io
from typing import Any

from rdqn_tf.envs import snapshots
from rdqn_tf.utils.pickle_migration import MigratingUnpickler

_OLD_WRAPPER_MODULES = tuple(
    f"rdqn_tf.envs.{name}" for name in ("taps", "contract", "masks", "last_actions")
)


class _OldObject:
    """A placeholder for a removed class or function of this package. It only holds attributes."""

    step = reset = None


class _Unpickler(MigratingUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in _OLD_WRAPPER_MODULES:
            return type(name, (_OldObject,), {})
        return super().find_class(module, name)


def convert_snapshot(pickled: bytes, episode_state: dict[str, Any]) -> bytes:
    """Returns the snapshot of a checkpoint's pickled vector environment and episode state."""
    vector_env = _Unpickler(io.BytesIO(pickled)).load()
    all_states, chains = [], []
    for index, env in enumerate(getattr(vector_env, "envs", [vector_env])):
        layers = [env]
        while "env" in vars(layers[-1]):
            layers.append(layers[-1].env)
        states = {
            "ValidationWrapper 0": int(episode_state["lengths"][index]),
            "RawReturnRecorder 0": float(episode_state["returns"][index]),
        }
        chains.append(snapshots.index_layers(layers))
        for key, layer in chains[-1].items():
            if key == "LastActions 0":
                states[key] = layer._last
            elif key == "Checked 0" and layer.tapped.score:
                states["RawReturnRecorder 0"] = layer.tapped.score.total_reward
            elif not isinstance(layer, _OldObject):
                for patched_method in ("step", "reset"):
                    vars(layer).pop(patched_method, None)
                states[key] = snapshots.get_user_state(layer)
        all_states.append(states)
    return snapshots.serialize_states(all_states, chains)
