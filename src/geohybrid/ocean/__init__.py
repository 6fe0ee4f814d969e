"""The quasi-geostrophic gyre, its truth and its diagnostics."""
