name: arakawa
_target_: geohybrid.numerics.schemes.arakawa.Arakawa
hyperviscosity: 0.0005
