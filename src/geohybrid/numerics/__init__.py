"""Reconstruction, fluxes, solvers and time stepping: arrays in, arrays out."""
