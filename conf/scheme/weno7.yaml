name: weno7
_target_: geohybrid.numerics.schemes.weno.Weno7
