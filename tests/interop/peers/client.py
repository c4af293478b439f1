"""The official Python MCP client, driven by lines of JSON. `../sdk.rs` describes them."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult


async def main(peer):
    async with AsyncExitStack() as stack:
        if "url" in peer:
            headers = {"Authorization": f"Bearer {peer['token']}"}
            http = httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
            await stack.enter_async_context(http)
            server = streamable_http_client(peer["url"], http_client=http)
        else:
            server = StdioServerParameters(**peer["stdio"])

        async def answer(_context, _question):
            return ElicitResult(action="accept", content=peer["says"])

        client = Client(
            server,
            mode=peer["negotiation"],
            read_timeout_seconds=60,
            elicitation_callback=answer if "says" in peer else None,
        )
        await stack.enter_async_context(client)

        while line := await asyncio.to_thread(sys.stdin.readline):
            call = json.loads(line)
            result = await (client.call_tool(**call) if call else client.list_tools())
            print(result.model_dump_json(by_alias=True, exclude_none=True), flush=True)


asyncio.run(main(json.loads(sys.argv[1])))
