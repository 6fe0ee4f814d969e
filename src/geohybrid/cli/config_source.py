"""Hydra's source of config files, with the project's YAML decoding and error messages."""

from io import StringIO
from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import OmegaConf

from geohybrid.io.yaml_files import read_yaml_mapping


class FileConfigSource(file_config_source.FileConfigSource):
    """Keeps the name of its base class: `SourcesRegistry` rejects a second name for a scheme."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not path.exists():
            raise ConfigLoadError(f"config file {path} does not exist")

        def parse_config(text: str) -> ConfigResult:
            config, header = OmegaConf.load(StringIO(text)), self._get_header_dict(text)
            return ConfigResult(self.provider, self.full_path(), config, header)

        return read_yaml_mapping(path, parse_config)


def register_config_source() -> None:
    """Make Hydra read every config file of this process through `FileConfigSource`."""
    SourcesRegistry.instance().types[FileConfigSource.scheme()] = FileConfigSource
