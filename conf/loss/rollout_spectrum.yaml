spectrum_weight: 1.0
