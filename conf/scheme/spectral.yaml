name: spectral
_target_: geohybrid.numerics.schemes.spectral.Spectral
filter_strength: 23.6
max_dt: 3600.0
