name: upwind5
_target_: geohybrid.numerics.schemes.linear.Upwind5
