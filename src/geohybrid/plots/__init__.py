"""Figures: xarray in, matplotlib out."""
