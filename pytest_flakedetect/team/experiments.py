"""The MCP tools that run tests. They run the project's code, so only stdio offers them."""

import asyncio
import json
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from pytest_flakedetect import text

_LINES_OF_AN_ERROR = 15
_LONGEST_LINE = 2**24


def add_experiments(server: MCPServer, root: Path, db: str | None) -> None:
    """Each tool is the command of its name, so it gives the answer that a person gets."""
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=False, destructive_hint=False))

    async def run(context: Context[Any, Any], *words: str) -> dict[str, Any]:
        return await _answer_of([*words, "--json", *([f"--db={db}"] if db else [])], root, context)

    @tool
    async def why(test_name: str, context: Context[Any, Any]) -> dict[str, Any]:
        """Run the experiments that find why a test is flaky. It may take minutes.

        The answer has the verdict, the cause, any culprits and line, and a replay command.
        """
        return await run(context, "why", _name(test_name))

    @tool
    async def fix(test_name: str, context: Context[Any, Any]) -> dict[str, Any]:
        """Diagnose a flaky test, propose a patch and verify it, in a copy. It may take minutes.

        No file is changed. Apply the answer's patch only if its verdict is "verified".
        """
        return await run(context, "fix", _name(test_name))

    @tool
    async def verify(
        test_names: list[str], context: Context[Any, Any], base: str | None = None
    ) -> dict[str, Any]:
        """Prove that the checkout's change fixes these flaky tests. It may take minutes.

        Only the verdict "verified" is a fix: a sleep, a retry or a skip is refused as a band-aid.
        base is the git ref of the unfixed code, and is seldom needed.
        """
        options = [f"--base={base}"] if base else []
        return await run(context, "verify", *map(_name, test_names), *options)


def _name(test: str) -> str:
    if not test.strip() or test.startswith(("-", "@")) or "\0" in test:
        raise ToolError(f"{test!r} is no test. Give a test's id, or a unique part of it.")
    return test


async def _answer_of(words: list[str], root: Path, context: Context[Any, Any]) -> dict[str, Any]:
    """The command's JSON. What it says meanwhile goes to the client as progress."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "pytest_flakedetect", *words),
        cwd=root,
        stdin=asyncio.subprocess.DEVNULL,  # ours carries the protocol
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        limit=_LONGEST_LINE,
    )
    assert process.stdout
    assert process.stderr
    answer = asyncio.ensure_future(process.stdout.read())
    said: deque[str] = deque(maxlen=_LINES_OF_AN_ERROR)
    try:
        steps = 0
        async for data in process.stderr:
            if line := text.one_line(data.decode(errors="replace").strip(), 1000):
                said.append(line)
                await context.report_progress(steps := steps + 1, message=line)
        await process.wait()
        with suppress(ValueError):
            # A patch may hold bytes that are no text, and that the protocol cannot carry.
            plain = json.dumps(json.loads(await answer), ensure_ascii=False)
            return dict(json.loads(plain.encode(errors="replace")))
    finally:
        # After a cancellation. The command's janitor ends its tests and removes its copies.
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.terminate()
    raise ToolError("\n".join([f"flakedetect {words[0]} gave no answer:", *said]))
