name: learned_weno_layers
_target_: geohybrid.numerics.schemes.learned.weno.LearnedWeno
