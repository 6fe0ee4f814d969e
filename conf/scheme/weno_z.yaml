name: weno_z
_target_: geohybrid.numerics.schemes.weno.WenoZ
