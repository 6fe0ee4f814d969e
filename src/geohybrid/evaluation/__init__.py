"""Forecasts and free runs, scored against the truth."""
