"""Q-networks for Gymnasium observation spaces, and their observation normalization layers."""

from rdqn_tf.networks.builder import NATURE_CONVOLUTIONS, SMALL_CONVOLUTIONS, q_network
from rdqn_tf.networks.cloning import NetworkTemplate, copy_network
from rdqn_tf.networks.images import has_image
from rdqn_tf.networks.scaling import ChannelScaler, FeatureScaler

__all__ = [
    "NATURE_CONVOLUTIONS",
    "SMALL_CONVOLUTIONS",
    "ChannelScaler",
    "FeatureScaler",
    "NetworkTemplate",
    "copy_network",
    "has_image",
    "q_network",
]
