name: symbolic
_target_: geohybrid.ocean.spectral_closures.Symbolic
