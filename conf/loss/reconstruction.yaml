# For NeuralGCM: encode and decode, with no step between.
reconstruct: true
