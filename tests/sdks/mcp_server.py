"""The official MCP SDK's server, with one tool, on the transport that the argument names."""

import socket
import sys

import uvicorn
from mcp.server.fastmcp import FastMCP

server = FastMCP("payments", log_level="ERROR")


@server.tool()
def issue_refund(order: str, card: str, email: str) -> str:
    return f"Refunded {order}; told {email}"


listener = socket.create_server(("127.0.0.1", 0))
print(f"port={listener.getsockname()[1]}", flush=True)
app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(app, log_level="error")).run(sockets=[listener])
