"""Advection schemes and limiters."""
