"""Barriers, tiling and dispatch: the only code that depends on the kind of device."""
