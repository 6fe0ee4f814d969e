"""Hydra loads a sweeper only from this namespace, and imports it on every start."""

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

lazy from geohybrid.cli.sweep import run_sweep


class Sweeper(BasicSweeper):
    """Grids and searches that outlive their trials' failures, and end with a ranking."""

    def sweep(self, arguments: list[str]) -> None:
        run_sweep(self, [*self._parse_config(), *arguments])
