"""File formats: NetCDF, weights, YAML and run directories."""
