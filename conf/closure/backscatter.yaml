name: backscatter
_target_: geohybrid.ocean.closures.Backscatter
fraction: 0.1
