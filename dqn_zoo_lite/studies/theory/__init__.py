"""Why Q-learning overestimates: the small experiments behind Double DQN."""
