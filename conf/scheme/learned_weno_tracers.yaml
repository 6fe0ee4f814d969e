name: learned_weno_tracers
_target_: geohybrid.numerics.schemes.learned.weno.LearnedWeno
