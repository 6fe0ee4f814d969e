name: cnn
_target_: geohybrid.ocean.closures.CnnForcing
channels: 8
modes: auto
