"""Put conditions into force in this process: the same way in a round and in its replay."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_flakedetect import factors
from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.model import Conditions

if TYPE_CHECKING:
    import pytest


class Applied:
    """Make it before the first conftest.py is imported."""

    def __init__(self, conditions: Conditions, root: str) -> None:
        self.sites = Sites(root)
        self.settings = {f.name: f.setting(v, self.sites) for f, v in factors.known(conditions)}

    def configure(self, config: pytest.Config) -> None:
        for setting in self.settings.values():
            setting.configure(config)

    def collected(self, config: pytest.Config) -> list[str]:
        """The factors on whose values the imports depended."""
        for setting in self.settings.values():
            config.pluginmanager.register(setting)
        return [name for name, setting in self.settings.items() if setting.collected()]

    def before_forks(self) -> None:
        for setting in self.settings.values():
            setting.before_forks()

    def after_fork(self) -> None:
        for setting in self.settings.values():
            setting.after_fork()

    def begin(self, config: pytest.Config, conditions: Conditions) -> None:
        for factor, value in factors.known(conditions):
            if factor.name not in self.settings:
                self.settings[factor.name] = factor.setting(value, self.sites)
                config.pluginmanager.register(self.settings[factor.name])
            self.settings[factor.name].begin(config, value)

    def take(self) -> dict[str, Intervention]:
        return {
            name: interventions
            for name, each in self.settings.items()
            if (interventions := each.take())
        }
