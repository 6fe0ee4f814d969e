name: leith
_target_: geohybrid.ocean.closures.Leith
coefficient: 0.5
