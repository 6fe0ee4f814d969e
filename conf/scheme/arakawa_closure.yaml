name: arakawa_closure
_target_: geohybrid.numerics.schemes.arakawa.ArakawaClosure
hidden: [16, 16]
