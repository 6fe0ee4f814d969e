source: era5
