name: forcing
_target_: geohybrid.ocean.learned_forcing.LearnedForcing
channels: 0
modes: auto
