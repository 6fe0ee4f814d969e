name: learned_weno
_target_: geohybrid.numerics.schemes.learned.weno.LearnedWeno
hidden: [24, 24]
router: exponent_logit
gate: roughness
bank: polynomial
wavelength: 8.0
orientation: false
dissipation: true
wall_law: true
regimes: true
