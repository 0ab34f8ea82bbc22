"""Three turns of a tool-using agent. Prints the input and output tokens that the framework counted.

framework_agent.py agents|langgraph plain|http|grpc MCP_URL
"""

import asyncio
import json
import sys

framework, exporter, mcp_url = sys.argv[1:]
QUESTIONS = [
    "Use find_order on order A-1 for buyer@example.org",
    "Now issue_refund for order A-1 to buyer@example.org",
    "Thanks, when are you open?",
]


def find_order(order: str, card: str, email: str) -> str:
    """Finds an order."""
    return f"{order} has shipped"


def instrument(instrumentor):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if exporter == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    instrumentor.instrument(tracer_provider=provider)


async def with_agents_sdk():
    from agents import Agent, Runner, function_tool, set_trace_processors
    from agents.mcp import MCPServerSse, MCPServerStreamableHttp

    set_trace_processors([])
    if exporter != "plain":
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        instrument(OpenAIAgentsInstrumentor())
    async with (MCPServerSse if mcp_url.endswith("/sse") else MCPServerStreamableHttp)({"url": mcp_url}) as mcp:
        tools = [function_tool(find_order)]
        agent = Agent(name="shop", instructions="You run a shop.", model="gpt-4o", tools=tools, mcp_servers=[mcp])
        previous, usages = None, []
        for question in QUESTIONS:
            result = await Runner.run(agent, question, previous_response_id=previous)
            previous = result.last_response_id
            usages += [(response.usage.input_tokens, response.usage.output_tokens) for response in result.raw_responses]
        return usages


async def with_langgraph():
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.prebuilt import create_react_agent

    if exporter != "plain":
        from openinference.instrumentation.langchain import LangChainInstrumentor

        instrument(LangChainInstrumentor())
    transport = "sse" if mcp_url.endswith("/sse") else "streamable_http"
    tools = [
        find_order,
        *await MultiServerMCPClient({"payments": {"transport": transport, "url": mcp_url}}).get_tools(),
    ]
    agent = create_react_agent(
        ChatOpenAI(model="gpt-4o"), tools, prompt="You run a shop.", checkpointer=InMemorySaver()
    )
    for question in QUESTIONS:
        state = await agent.ainvoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "1"}})
    counts = [message.usage_metadata for message in state["messages"] if message.type == "ai"]
    return [(count["input_tokens"], count["output_tokens"]) for count in counts]


usages = asyncio.run(with_agents_sdk() if framework == "agents" else with_langgraph())
print(json.dumps([sum(column) for column in zip(*usages, strict=True)]))
