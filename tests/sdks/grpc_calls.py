"""An official SDK talks over gRPC to a stand-in in this process. Prints what the client got.

The first argument is a file with the stand-in's key and certificate. The second names the client to run.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

QUESTION = "Please charge order A-17."
asked = []


def start(service, request_type, unary, stream):
    """Serves a method that asks for a tool, and one that streams the answer. A third call fails."""

    def counted(reply):
        def handle(_request, context):
            asked.append(1)
            if len(asked) == 3:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many.")
            return reply

        return handle

    def serialize(message):
        return message.SerializeToString() if hasattr(message, "DESCRIPTOR") else type(message).serialize(message)

    handlers = {
        unary[0]: grpc.unary_unary_rpc_method_handler(counted(unary[1]), request_type.FromString, serialize),
        stream[0]: grpc.unary_stream_rpc_method_handler(counted(iter(stream[1])), request_type.FromString, serialize),
    }
    generic = grpc.method_handlers_generic_handler(service, handlers)
    server = grpc.server(ThreadPoolExecutor(2), [generic], compression=grpc.Compression.Gzip)
    pem = Path(sys.argv[1]).read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    return server, port


def google(api, client_type, service, host, model, got):
    from google.auth.credentials import AnonymousCredentials

    def reply(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, "finish_reason": "STOP" if more else None}
        return api.GenerateContentResponse(candidates=[candidate], **more)

    usage = {"prompt_token_count": 100, "candidates_token_count": 20}
    call = reply({"function_call": {"name": "charge_card", "args": {"cents": 1200}}}, usage_metadata=usage)
    answer = [reply({"text": "Pa"}), reply({"text": "id."}, usage_metadata=usage)]
    _server, port = start(
        service, api.GenerateContentRequest.pb(), ("GenerateContent", call), ("StreamGenerateContent", answer)
    )
    client = client_type(credentials=AnonymousCredentials(), client_options={"api_endpoint": f"{host}:{port}"})
    contents = [api.Content(role="user", parts=[{"text": QUESTION}])]
    first = client.generate_content(model=model, contents=contents).candidates[0].content
    got.append(first.parts[0].function_call.name)
    contents += [
        first,
        api.Content(role="user", parts=[{"function_response": {"name": "charge_card", "response": {"a": 1}}}]),
    ]
    chunks = client.stream_generate_content(model=model, contents=contents)
    got.append("".join(chunk.candidates[0].content.parts[0].text for chunk in chunks))
    client.generate_content(model=model, contents=[api.Content(role="user", parts=[{"text": "Hello?"}])])


def vertex(got):
    from google.cloud import aiplatform_v1 as api

    model = "projects/p/locations/us-central1/publishers/google/models/gemini-2.5-flash"
    service = "google.cloud.aiplatform.v1.PredictionService"
    google(api, api.PredictionServiceClient, service, "us-central1-aiplatform.googleapis.com", model, got)


def gemini(got):
    from google.ai import generativelanguage_v1beta as api

    service = "google.ai.generativelanguage.v1beta.GenerativeService"
    google(
        api, api.GenerativeServiceClient, service, "generativelanguage.googleapis.com", "models/gemini-2.5-flash", got
    )


def xai(got):
    import xai_sdk
    from xai_sdk.chat import tool_result, user
    from xai_sdk.proto import chat_pb2 as api

    usage = {"prompt_tokens": 100, "completion_tokens": 15, "reasoning_tokens": 5, "total_tokens": 120}
    tool_call = {"id": "call_1", "type": 1, "function": {"name": "charge_card", "arguments": '{"cents": 1200}'}}
    output = {"finish_reason": "REASON_TOOL_CALLS", "message": {"role": "ROLE_ASSISTANT", "tool_calls": [tool_call]}}
    last = {"delta": {"role": "ROLE_ASSISTANT", "content": "id."}, "finish_reason": "REASON_STOP"}
    answer = [
        api.GetChatCompletionChunk(id="2", outputs=[{"delta": {"role": "ROLE_ASSISTANT", "content": "Pa"}}]),
        api.GetChatCompletionChunk(id="2", outputs=[last], usage=usage),
    ]
    call = api.GetChatCompletionResponse(id="1", outputs=[output], usage=usage)
    _server, port = start(
        "xai_api.Chat", api.GetCompletionsRequest, ("GetCompletion", call), ("GetCompletionChunk", answer)
    )
    client = xai_sdk.Client(api_key="none", api_host=f"api.x.ai:{port}")
    chat = client.chat.create(model="grok-4", messages=[user(QUESTION)])
    first = chat.sample()
    got.append(first.tool_calls[0].function.name)
    chat.append(first).append(tool_result("done", "call_1"))
    got.append("".join(chunk.content for _, chunk in chat.stream()))
    client.chat.create(model="grok-4", messages=[user("Hello?")]).sample()


got = []
try:
    globals()[sys.argv[2]](got)
except grpc.RpcError as error:
    got.append(f"{error.code().name}: {error.details()}")
except Exception as error:
    got.append(f"{error.grpc_status_code.name}: {error.message}")
print(json.dumps({"got": got, "asked": len(asked)}))
