name: smagorinsky
_target_: geohybrid.ocean.spectral_closures.Smagorinsky
coefficient: 0.15
