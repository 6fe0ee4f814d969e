name: upwind1
_target_: geohybrid.numerics.schemes.linear.Upwind1
