closure:
  _target_: geohybrid.ocean.forcing.LearnedForcing
  channels: 2
  modes: auto
  name: forcing
model:
  name: qg
scheme:
  _target_: geohybrid.numerics.learned.LearnedWeno
  bank: polynomial
  dissipation: true
  gate: roughness
  hidden:
  - 4
  - 4
  name: learned_weno
  orientation: false
  router: exponent_logit
  wavelength: 8.0
