"""Learned WENO: its features, gates, network and flux terms."""
