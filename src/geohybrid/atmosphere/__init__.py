"""NeuralGCM: the official core and feature builders, with learned parts that can be changed."""
