name: weno5
_target_: geohybrid.numerics.schemes.weno.Weno5
exponent: 2.0
