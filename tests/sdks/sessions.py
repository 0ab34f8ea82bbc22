"""The official SDKs talk over WebSocket to stand-ins in this process. Prints what each client got.

The first argument is a file with the stand-ins' key and certificate. The second names the client to run.
"""

import asyncio
import base64
import json
import ssl
import sys

import openai
from google import genai
from websockets.asyncio.server import serve

QUESTION = "Please charge order A-17."
SPEECH = base64.b64encode(bytes(4800)).decode()
USAGE = {"input_tokens": 100, "output_tokens": 20}
DEFLATE = {"compression": "deflate"}
asked = []


def item_for(number):
    if number == 1:
        return {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "charge_card", "arguments": "{}"}
    return {
        "type": "message",
        "id": "msg_2",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Paid."}],
    }


def openai_events(message, number, is_realtime):
    if message["type"] != "response.create":
        return
    response = {"id": f"resp_{number}", "model": message.get("model"), "status": "in_progress", "output": []}
    ids = {"response_id": response["id"], "output_index": 0}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "item": item_for(number) | {"arguments": ""}, **ids}
    if is_realtime and number == 2:
        yield {"type": "response.output_audio.delta", "delta": SPEECH, **ids}
    finished = response | {"status": "completed", "output": [item_for(number)], "usage": USAGE}
    yield {"type": "response.done" if is_realtime else "response.completed", "response": finished}


def live_events(message, number):
    usage = {"usageMetadata": {"promptTokenCount": 100, "responseTokenCount": 20, "totalTokenCount": 120}}
    if "setup" in message:
        yield {"setupComplete": {}}
    elif number == 1:
        yield {"toolCall": {"functionCalls": [{"id": "call_1", "name": "charge_card", "args": {}}]}, **usage}
    else:
        speech = {"inlineData": {"mimeType": "audio/pcm", "data": SPEECH}}
        yield {"serverContent": {"modelTurn": {"parts": [speech]}, "outputTranscription": {"text": "Paid."}}}
        yield {"serverContent": {"turnComplete": True}, **usage}


async def stand_in(socket):
    """Asks for a tool, and then answers. Every message is compressed, and sent in two fragments."""
    assert "permessage-deflate" in socket.response.headers["sec-websocket-extensions"]
    path, number = socket.request.path, 1
    async for text in socket:
        message = json.loads(text)
        is_live = "Bidi" in path
        events = list(live_events(message, number) if is_live else openai_events(message, number, "realtime" in path))
        if events and "setup" not in message:
            asked.append(number)
            number += 1
        for event in map(json.dumps, events):
            await socket.send([event[:9], event[9:]])


async def outcome(connection):
    async for event in connection:
        if event.type == "error":
            return event.error.code
        if event.type in ("response.completed", "response.done"):
            return event.response.output[0].type


async def responses(port, got):
    client = openai.AsyncOpenAI(api_key="none", websocket_base_url=f"wss://api.openai.com:{port}/v1")
    async with client.responses.connect(websocket_connection_options=DEFLATE) as connection:
        await connection.response.create(model="gpt-4o", input=QUESTION)
        got.append(await outcome(connection))
        result = {"type": "function_call_output", "call_id": "call_1", "output": "done"}
        await connection.response.create(model="gpt-4o", input=[result], previous_response_id="resp_1")
        got.append(await outcome(connection))


async def realtime(port, got):
    client = openai.AsyncOpenAI(api_key="none", websocket_base_url=f"wss://api.openai.com:{port}/v1")
    question = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]}
    async with client.realtime.connect(model="gpt-realtime", websocket_connection_options=DEFLATE) as connection:
        for item in [question, {"type": "function_call_output", "call_id": "call_1", "output": "done"}]:
            await connection.conversation.item.create(item=item)
            await connection.response.create()
            got.append(await outcome(connection))


async def live(port, got):
    client = genai.Client(
        api_key="none", http_options={"base_url": f"https://generativelanguage.googleapis.com:{port}"}
    )
    async with client.aio.live.connect(model="gemini-2.5-flash") as session:
        await session.send_client_content(turns={"role": "user", "parts": [{"text": QUESTION}]})
        await anext(session.receive())
        got.append("function_call")
        await session.send_tool_response(
            function_responses={"id": "call_1", "name": "charge_card", "response": {"a": 1}}
        )
        async for _ in session.receive():
            pass
        got.append("message")


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[1])
    got = []
    async with serve(stand_in, "127.0.0.1", 0, ssl=tls) as server:
        try:
            await globals()[sys.argv[2]](server.sockets[0].getsockname()[1], got)
        except Exception as error:
            got.append(f"{type(error).__name__}: {error}")
    print(json.dumps({"got": got, "asked": len(asked)}))


asyncio.run(main())
