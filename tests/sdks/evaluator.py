"""Scores a response with a gen_ai.evaluation.result event, through the official SDK's logs over gRPC."""

import sys

from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor

endpoint, response_id = sys.argv[1:]
provider = LoggerProvider()
provider.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(endpoint, insecure=True)))
logger = provider.get_logger("judge")
logger.emit(body="an ordinary log line")
attributes = {
    "gen_ai.response.id": response_id,
    "gen_ai.evaluation.name": "helpfulness",
    "gen_ai.evaluation.score.value": 0.25,
    "gen_ai.evaluation.explanation": "It never wrote to kim@example.org about order A-17, said the quokka",
    "judge_version": "v2",
    "dataset_version": "d7",
}
logger.emit(event_name="gen_ai.evaluation.result", attributes=attributes)
provider.shutdown()
