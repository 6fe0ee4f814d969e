name: centred6
_target_: geohybrid.numerics.schemes.linear.Centred6
hyperviscosity: 0.035
