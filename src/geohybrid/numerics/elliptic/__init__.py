"""Solvers for the Helmholtz equation."""
