"""An OTLP/gRPC endpoint on the official libraries. It fails its first call, and prints each later request."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    started = False

    def Export(self, request, context):
        if not self.started:
            self.started = True
            context.abort(grpc.StatusCode.UNAVAILABLE, "starting")
        print(MessageToJson(request, indent=None), flush=True)
        return trace_service_pb2.ExportTraceServiceResponse()


server = grpc.server(ThreadPoolExecutor(1))
trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(f"port={port}", flush=True)
server.wait_for_termination()
