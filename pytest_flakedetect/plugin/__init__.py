"""The pytest entry point. Every run imports it, so it loads other modules only on demand."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_flakedetect.plugin import options, quarantine
from pytest_flakedetect.plugin.names import DETECT_PLUGIN, REPLAY_PLUGIN, ROUND_PLUGIN
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.settings import MARKERS


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser
) -> Generator[None, None, None]:
    """Detection, replay and retries begin before the first conftest.py is imported."""
    given = early_config.known_args_namespace
    early_config.stash[options.PARSER] = parser
    if not early_config.pluginmanager.has_plugin(ROUND_PLUGIN) and not given.help:
        if given.flake_replay is not None:
            from pytest_flakedetect.plugin.replay import Replaying

            early_config.pluginmanager.register(Replaying(early_config), REPLAY_PLUGIN)
        elif given.flake_serve is not None:
            from pytest_flakedetect.plugin.serving import Serving

            early_config.pluginmanager.register(Serving(early_config, parser), DETECT_PLUGIN)
        elif given.flake_why is not None or given.flake_from is not None:
            from pytest_flakedetect.plugin.why import Why

            early_config.pluginmanager.register(Why(early_config, parser), DETECT_PLUGIN)
        elif given.flake_detect is not None and not given.collectonly:
            from pytest_flakedetect.plugin.detect import Detection

            early_config.pluginmanager.register(Detection(early_config, parser), DETECT_PLUGIN)
        elif setting(early_config, "flake_retry"):
            from pytest_flakedetect.plugin import retry

            retry.note_invocation(early_config, parser)
        elif setting(early_config, "flake_record") and not given.collectonly:
            from pytest_flakedetect.plugin.checkout_lock import take_turn

            take_turn(early_config, alone=False)
    if detection := early_config.pluginmanager.get_plugin(DETECT_PLUGIN):
        with detection.sensing_imports():
            return (yield)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    for marker, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")
    options.validate(config)
    if config.pluginmanager.has_plugin(ROUND_PLUGIN):
        quarantine.register(config, "round")
        return

    detecting = config.pluginmanager.has_plugin(DETECT_PLUGIN)
    replaying = config.pluginmanager.has_plugin(REPLAY_PLUGIN)
    given = config.option
    if not replaying and (given.flake_ids or given.flake_import or given.flake_with):
        raise pytest.UsageError(
            "--flake-ids, --flake-import and --flake-with need --flake-replay=SEED."
        )
    if not replaying and given.flake_beside:
        raise pytest.UsageError("--flake-beside needs --flake-replay=SEED.")
    quarantine.register(config, "detect" if detecting else "replay" if replaying else "ordinary")
    if "known_flaky" in config.getoption("markexpr", ""):
        from pytest_flakedetect.plugin import known_flaky

        known_flaky.register(config)
    if detecting or replaying:
        return
    if any(str(word).startswith("--flake-") for word in config.invocation_params.args):
        from pytest_flakedetect.plugin import unused_options

        unused_options.register(config, retrying=bool(setting(config, "flake_retry")))
    if setting(config, "flake_retry"):
        from pytest_flakedetect.plugin import retry

        if retry.register(config):
            return
    if setting(config, "flake_record"):
        from pytest_flakedetect.plugin import record

        record.register(config)
