name: upwind9
_target_: geohybrid.numerics.schemes.linear.Upwind9
