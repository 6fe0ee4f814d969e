fit: tracers
