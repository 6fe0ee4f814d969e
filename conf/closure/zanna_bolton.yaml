name: zanna_bolton
_target_: geohybrid.ocean.closures.ZannaBolton
coefficient: -0.02
