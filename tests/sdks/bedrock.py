"""botocore calls a Bedrock stand-in that signs each request again and compares. Prints the answer."""

import http.server
import json
import threading

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class Bedrock(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, authorization = self.rfile.read(int(self.headers["content-length"])), self.headers["authorization"]
        signed = authorization.split("SignedHeaders=")[1].split(",")[0].split(";")
        headers = {name: self.headers[name] for name in signed}
        request = AWSRequest("POST", f"http://{self.headers['host']}{self.path}", headers, body)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = SigV4Auth(Credentials("id", "secret"), "bedrock", "us-east-1")
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        message = {"role": "assistant", "content": [{"text": "signed" if signature in authorization else "altered"}]}
        usage = {"inputTokens": 7, "outputTokens": 1, "totalTokens": 8}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"output": {"message": message}, "stopReason": "end_turn", "usage": usage}).encode()
        )


server = http.server.HTTPServer(("127.0.0.1", 0), Bedrock)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = botocore.session.get_session().create_client(
    "bedrock-runtime",
    "us-east-1",
    endpoint_url=f"http://127.0.0.1:{server.server_port}",
    aws_access_key_id="id",
    aws_secret_access_key="secret",
)
model = "arn:aws:bedrock:us-east-1:000000000000:inference-profile/us.amazon.nova-lite-v1:0"
reply = client.converse(modelId=model, messages=[{"role": "user", "content": [{"text": "hi"}]}])
print(reply["output"]["message"]["content"][0]["text"])
