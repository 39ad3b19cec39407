"""Take over pytest-xdist's options, and make the worker identities that it would have made."""

from __future__ import annotations

import sys
import uuid
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.link import Host
from pytest_flakedetect.engine.other_options import override


def take_specs(config: pytest.Config) -> list[str]:
    """One gateway spec for each slot, once xdist has resolved -n. xdist then stays idle."""
    specs = []
    for spec in getattr(config.option, "tx", ()):
        count, star, rest = spec.partition("*")
        specs += [rest] * int(count) if star and count.isdecimal() else [spec]
    override(config, {"dist": "no", "distload": False, "tx": []})
    return specs


def identities(config: pytest.Config, count: int) -> list[dict[str, Any]]:
    run_id = config.getoption("testrunuid", None) or uuid.uuid4().hex
    made = []
    for number in range(count):
        name = f"gw{number}"
        identity = {
            "workerid": name,
            "workercount": count,
            "testrunuid": run_id,
            "mainargv": sys.argv,
        }
        # Plugins and conftest.py files add to the identity through this hook.
        node = SimpleNamespace(
            workerinput=identity,
            config=config,
            gateway=SimpleNamespace(id=name),
            nodemanager=SimpleNamespace(roots=(), testrunuid=run_id),
        )
        config.hook.pytest_configure_node(node=node)
        made.append(identity)
    return made


def open_gateways(config: pytest.Config, specs: list[str], invocation: Invocation) -> list[Host]:
    """Connect as xdist would for --tx, with its --px proxies and --rsyncdir copies."""
    from xdist.workermanage import NodeManager

    from pytest_flakedetect.engine.remote import RemoteHost

    manager = NodeManager(config, specs)
    config.add_cleanup(manager.teardown_nodes)
    roots = [root for root in manager.roots if root.name not in ("pytest", "_pytest")]
    here = Path(invocation.folder).resolve()
    copies = [
        here.relative_to(root.parent).as_posix() for root in roots if here.is_relative_to(root)
    ]
    hosts: list[Host] = []
    for text, spec in zip(specs, manager.specs, strict=True):
        # With no copy and no chdir, the checkout is expected at the same path as here.
        folders = copies or ([] if "chdir=" in text else [invocation.folder])
        spec.chdir = spec.chdir if copies or "chdir=" in text else None
        same_python = spec.popen and not spec.python and not spec.chdir
        try:
            gateway = manager.group.makegateway(spec)
            for root in roots:
                manager.rsync(gateway, root, **manager.rsyncoptions)
            hosts.append(RemoteHost(gateway, folders, invocation.sys_path if same_python else None))
        except Exception as error:  # execnet has no common base class
            cause = str(error).strip().rpartition("\n")[2]
            raise pytest.UsageError(
                f"--tx {text} cannot run rounds: {cause}. Check that the gateway is up, and that "
                "pytest-flakedetect is installed there."
            ) from error
    return hosts
