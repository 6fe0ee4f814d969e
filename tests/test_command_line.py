"""Config files and overrides either work or give a one-line error that names the cause."""

from unittest import mock

import pytest
from commands import get_resolved_config, run_in_process

HEADER = b"# @package _global_\n"


def capture_trial_configs(directory, *arguments):
    with (
        mock.patch("geohybrid.cli.trial._run_in_subprocess", return_value="not run") as run_trial,
        mock.patch("geohybrid.cli.sweep.write_ranking"),
    ):
        assert run_in_process(directory, "evaluate", *arguments) == "error: every trial failed"
    return [call.args[1] for call in run_trial.call_args_list]


def write_experiment(directory, content):
    (directory / "conf/experiment").mkdir(parents=True)
    (directory / "conf/experiment/mine.yaml").write_bytes(content)
    return "experiment=mine", "--config-dir", "conf"


def test_a_byte_order_mark_is_ignored(tmp_path):
    arguments = write_experiment(tmp_path, b"\xef\xbb\xbf" + HEADER + b"eval:\n  days: 4\n")
    assert get_resolved_config(tmp_path, *arguments).eval.days == 4


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + b"eval:\n\tdays: 4\n", "mine.yaml, line 3: invalid YAML"),
        (HEADER + b"seed: 1\nseed: 2\n", "mine.yaml, line 3: invalid YAML: found duplicate key"),
        (HEADER + b"# caf\xe9\n", "mine.yaml, line 2: not UTF-8"),
        (HEADER + b"- 1\n", "mine.yaml: expected `key: value` pairs"),
        (b"# @package\nseed: 1\n", "mine.yaml: Expected header format"),
    ],
)
def test_an_invalid_config_file_is_named(tmp_path, content, expected):
    message = run_in_process(tmp_path, "evaluate", *write_experiment(tmp_path, content))
    assert expected in message
    assert "\n" not in message


@pytest.mark.parametrize("arguments", ["run=.", "compare=[.]", "init_from=.", "out=. resume=true"])
@pytest.mark.parametrize(("text", "expected"), [("", "is empty"), ("a: 1", "is not the config")])
def test_an_invalid_run_config_is_named(tmp_path, arguments, text, expected):
    (tmp_path / "config.yaml").write_text(text)
    assert f"config.yaml {expected}" in run_in_process(tmp_path, "evaluate", *arguments.split())


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("grid.dt=1e-9", "must be at least 0.8 for dx=8000 m, not 1e-09"),
        ("data.truth.dt=1e-9", "must be at least 0.2"),
        ("grid.dx=1e-320", "too small"),
        ("é=1", "invalid override 'é=1'"),
        ("scheme=é", "unknown scheme 'é'"),
    ],
)
def test_an_invalid_override_is_named(tmp_path, argument, expected):
    with mock.patch("geohybrid.cli.job.run_job"):
        assert expected in run_in_process(tmp_path, "evaluate", argument)


@pytest.mark.parametrize("path", ["café", "lr=0.1 (b)", "l'été=2", "1.10"])
def test_a_path_needs_no_hydra_quoting(tmp_path, path):
    config = get_resolved_config(
        tmp_path, f"out={path}", f"data.path={path}", f"compare=[weno5,{path}é]"
    )
    assert (config.out, config.data.path) == (path, str(tmp_path / path))
    assert config.compare == ["weno5", f"{path}é"]


def test_a_fixed_option_applies_to_each_swept_scheme(tmp_path):
    arguments = "-m", "scheme=centred6,arakawa", "scheme.hyperviscosity=0.005", "out=é=1"
    configs = capture_trial_configs(tmp_path, *arguments)
    assert [config.scheme["name"] for config in configs] == ["centred6", "arakawa"]
    assert [config.scheme["hyperviscosity"] for config in configs] == [0.005, 0.005]
    assert configs[1].out == str(tmp_path / "é=1/1")
    message = run_in_process(tmp_path, "evaluate", "-m", "seed=0,1", "scheme.hiden=[4]")
    assert "scheme.hiden" in message


def test_a_fixed_option_applies_to_each_closure_of_a_search(tmp_path):
    search = "sweep=gyre", "sweep.trials=1", "sweep.space=['closure=leith,zanna_bolton']"
    (config,) = capture_trial_configs(tmp_path, *search, "closure.coefficient=0.1")
    assert config.closure["coefficient"] == 0.1
