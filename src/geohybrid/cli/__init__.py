"""The two commands. Only this package imports Hydra and OmegaConf."""
