"""Refuses an unsupported Python in plain words. The metadata is in setup.cfg."""

import sys

import setuptools

if sys.version_info[:2] not in ((3, 14), (3, 11)):
    sys.exit("rdqn_tf needs Python 3.14, the newest that TensorFlow runs on, or 3.11 for Reverb.")

setuptools.setup()
