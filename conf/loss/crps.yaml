# For a stochastic NeuralGCM.
crps_members: 2
