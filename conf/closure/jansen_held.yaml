name: jansen_held
_target_: geohybrid.ocean.spectral_closures.JansenHeld
# The published coefficient is the square root of 0.007.
coefficient: 0.08366600265340755
fraction: 1.2
