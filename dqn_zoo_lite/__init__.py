"""DQN and its relatives on Atari, as pure JAX functions."""

__version__ = "0.1.0"
