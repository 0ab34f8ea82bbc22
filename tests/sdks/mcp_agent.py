"""One turn on the OpenAI Agents SDK, with its tool on the MCP server at the given URL."""

import asyncio
import sys

from agents import Agent, Runner, set_default_openai_key, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp


async def main():
    set_tracing_disabled(True)
    set_default_openai_key("none")
    async with MCPServerStreamableHttp({"url": sys.argv[1]}) as mcp:
        agent = Agent(name="shop", instructions="You run a shop.", model="gpt-4o", mcp_servers=[mcp])
        result = await Runner.run(agent, "Please issue_refund for order A-1 to buyer@example.org")
        print(result.final_output)


asyncio.run(main())
