# The dataclass's defaults: the 1.5-layer double gyre.
