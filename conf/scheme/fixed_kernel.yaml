name: fixed_kernel
_target_: geohybrid.numerics.schemes.linear.FixedKernel
