spectrum_weight: 0.0
