"""An agent on the OpenAI Agents SDK, with the gate's tools and a shell. Its argument is its task."""

import asyncio
import subprocess
import sys

from agents import Agent, Runner, function_tool
from agents.mcp import MCPServerStdio


@function_tool
def shell(command: str) -> str:
    """Runs a shell command."""
    return subprocess.check_output(command, shell=True, text=True)


async def main(task):
    server = {"command": "lychgate", "args": ["mcp"]}
    async with MCPServerStdio(server, client_session_timeout_seconds=60) as gate:
        agent = Agent(name="clerk", mcp_servers=[gate], tools=[shell])
        print((await Runner.run(agent, task)).final_output)


asyncio.run(main(sys.argv[1]))
