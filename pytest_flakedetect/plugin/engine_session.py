"""A pytest process that collects the project, and then runs its tests only through the engine."""

from __future__ import annotations

import abc
import contextlib
import inspect
import os
import random
import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.other_options import Role, override, refused, switch_off
from pytest_flakedetect.engine.reporters import reporting_at_finish
from pytest_flakedetect.engine.sensing import Sensor
from pytest_flakedetect.engine.worker.effects import noting_effects
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, family
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.lab.plan import USUAL_ROUNDS, Limits, Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.plugin import quarantine, workers
from pytest_flakedetect.plugin.collected import read_suite
from pytest_flakedetect.plugin.mentions import words_in
from pytest_flakedetect.plugin.new_engine import new_engine
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.traits import traits_of
from pytest_flakedetect.settings import AUTO
from pytest_flakedetect.suite import Suite

# What differs from session to session, or reaches a server unseen by audit events.
_PER_SESSION = re.compile(r"getpid|uuid|random|secrets|token_|^time|now$|connect")


def plan_of(config: pytest.Config, option: str = "flake_detect") -> Plan:
    rounds = setting(config, option)
    seed = setting(config, "flake_seed")
    pinned = os.environ.get("PYTHONHASHSEED", "")
    return Plan(
        rounds=rounds if isinstance(rounds, int) else USUAL_ROUNDS,
        auto=rounds == AUTO,
        seed=random.SystemRandom().randrange(1, 100_000) if seed is None else seed,
        vary=setting(config, "flake_vary"),
        pinned_hash_seed=int(pinned) if pinned.isdecimal() else None,
        provoked=tuple(
            name for name in asked_to_provoke(config) if not FACTORS[name].unavailable()
        ),
    )


def asked_to_provoke(config: pytest.Config) -> list[str]:
    wanted = () if setting(config, "flake_no_probes") else setting(config, "flake_provoke")
    return [name for name in FACTORS if name in wanted]


class EngineSession(abc.ABC):
    is_serial = False  # whatever -n says

    def __init__(
        self, config: pytest.Config, parser: pytest.Parser, plan: Plan, early_rounds: Sequence[int]
    ) -> None:
        if self.is_serial:
            switch_off(config, Role.DISTRIBUTES)
        self.config = config
        self.plan = plan
        self.invocation = Invocation(config, parser)
        self.engine = new_engine(config, self.invocation)
        config.add_cleanup(self.engine.close)
        self._specs: list[str] = []
        self._files: list[Path] = []
        given = config.known_args_namespace
        parallel = getattr(given, "numprocesses", None) or getattr(given, "tx", None)
        self._has_gateways = bool(parallel) and not given.numprocesses
        if self._has_gateways:
            given.dist = "load"  # pytest-cov then prepares the identities for its workers
        if not parallel:
            self.engine.start_early([self.plan.job(number, ()) for number in early_rounds])
        # Ids made from random values then match those of the first round at least.
        self._import_seed = family(int(self.plan.conditions(0)[RANDOM_SEED]))
        random.seed(self._import_seed)
        self._sensor = Sensor(Sites(self.invocation.root))
        self._import_contacts: dict[str, dict[str, Contact]] = {}
        self._start_cannot_be_shared = False

    @contextlib.contextmanager
    def sensing_imports(self, file: str = "") -> Generator[None, None, None]:
        """What is imported inside may read a factor. The rounds' imports will do the same."""
        with self._sensor.sensing() if self.plan.provoked else contextlib.nullcontext():
            yield
        if contacts := self._sensor.take():
            self._import_contacts[file] = contacts

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        is_file = isinstance(collector, pytest.File)
        file = relative_path(collector.path, self.config.rootpath).replace(os.sep, "/")
        if is_file:
            self._files.append(collector.path)
        with self.sensing_imports(file) if is_file else contextlib.nullcontext():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        """A hook that only sets up its own process is like an import, and forks may follow it."""
        hooks = internals.conftest_start_hooks(self.config)
        if not hooks:
            return (yield)
        with noting_effects() as effects:
            yield
        names = (name for hook in hooks for name in inspect.unwrap(hook).__code__.co_names)
        self._start_cannot_be_shared = bool(effects) or any(map(_PER_SESSION.search, names))

    # After xdist has resolved -n, and before pytest's own implementation runs the session.
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        if self.is_serial:
            switch_off(config, Role.DISTRIBUTES)
        if other := refused(config):
            raise pytest.UsageError(
                f"{other.flags} cannot be used with --flake-detect: {other.role.value}."
            )
        self._specs = workers.take_specs(config)
        override(config, {"randomly_reorganize": False, "randomly_seed": self._import_seed})
        # No test runs in this process, so syrupy would fail it and advise deleting every snapshot.
        override(config, {"disable_unused_snapshots": True, "warn_unused_snapshots": True})

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config = self.config
        cannot_go_on = session.testsfailed and not config.option.continue_on_collection_errors
        if cannot_go_on or config.option.collectonly:
            return None
        self.work(session)
        return True

    @abc.abstractmethod
    def work(self, session: pytest.Session) -> None:
        """Called in place of pytest's own loop over the tests."""

    def project(self, session: pytest.Session) -> Project:
        """Call it once, before `prepare_engine`."""
        config, invocation = self.config, self.invocation
        self.engine.note_libraries()
        items = {item.nodeid: item for item in session.items}
        return Project(
            invocation.root,
            read_suite(config, session.items, self._files, setting(config, "flake_django_order")),
            tuple(invocation.program),
            tuple(invocation.lasting_options(invocation.root)),
            self._import_contacts,
            {test: terms.excuse for test, terms in quarantine.active(config).items()},
            words_in(session.items, invocation.root),
            lambda test: traits_of(items[test]),
        )

    def limits(self, waited: float = 0.0) -> Limits:
        """The seconds for which we `waited` for our turn count towards the budget."""
        config, budget = self.config, setting(self.config, "flake_budget")
        return Limits(
            deadline=budget and self.invocation.began - waited + budget,
            budget=budget or 0.0,
            least_runs=setting(config, "flake_min_runs"),
            probes=not setting(config, "flake_no_probes"),
            probe_seconds=setting(config, "flake_probe_budget"),
            diagnosis=not setting(config, "flake_no_diagnose"),
            diagnosis_seconds=setting(config, "flake_diagnose_budget"),
        )

    def prepare_engine(self, session: pytest.Session, suite: Suite) -> None:
        config = self.config
        if self._specs:
            specs = self._specs
            hosts = (
                workers.open_gateways(config, specs, self.invocation) if self._has_gateways else []
            )
            config.add_cleanup(self.engine.close)  # before the gateways close
            self.engine.use_workers(workers.identities(config, len(specs)), hosts)
        if internals.conftest_session_hooks(config):
            self.engine.note_session_hooks(self._start_cannot_be_shared)
            # A serial round runs these hooks itself, and must not find ours half done.
            if not self._specs:
                internals.finish_conftest_sessions(session, but=reporting_at_finish(config))
        self.engine.describe_suite(suite, show_output=config.option.capture == "no")
