//! Covers the gRPC methods of Vertex AI, Gemini and xAI. Their messages are turned into JSON, which
//! the decoders of the REST APIs then read.

use tracekeep_model::{Operation, Text};

use crate::formats::{Format, gemini, openai_chat};
use crate::{Request, RequestHead, UnreadableReason};

/// Names a method's message types in the protobuf schema.
#[derive(Debug)]
pub(crate) struct GrpcMethod {
    pub(crate) request: &'static str,
    pub(crate) response: &'static str,
    pub(crate) is_stream: bool,
}

const VERTEX: Format = google("vertex.Request", "vertex.Response", false);
const VERTEX_STREAM: Format = google("vertex.Request", "vertex.Response", true);
const GEMINI: Format = google("gemini.Request", "gemini.Response", false);
const GEMINI_STREAM: Format = google("gemini.Request", "gemini.Response", true);
const XAI: Format = xai("xai.Response", false);
const XAI_STREAM: Format = xai("xai.Chunk", true);

const fn google(request: &'static str, response: &'static str, is_stream: bool) -> Format {
    Format {
        name: "gemini.generate.grpc",
        grpc: Some(GrpcMethod {
            request,
            response,
            is_stream,
        }),
        encoder: None,
        ..gemini::FORMAT
    }
}

const fn xai(response: &'static str, is_stream: bool) -> Format {
    Format {
        name: "xai.chat.grpc",
        default_provider: Some("x_ai"),
        operation: Operation::Chat,
        stores_responses: true,
        grpc: Some(GrpcMethod {
            request: "xai.Request",
            response,
            is_stream,
        }),
        read_request: read_xai_request,
        read_event: openai_chat::decode::read_event,
        ..Format::DEFAULTS
    }
}

/// Returns the format of a gRPC method that can be read. Each of them takes just one message.
pub fn recognise_grpc(head: &RequestHead) -> Option<&'static Format> {
    if !head.is_grpc() {
        return None;
    }
    // The package's name has the API's version, and the fields are the same in all of those.
    Some(match head.resolved_path().rsplit_once('.')? {
        (package, method) if package.starts_with("/google.") => match method {
            "PredictionService/GenerateContent" => &VERTEX,
            "PredictionService/StreamGenerateContent" => &VERTEX_STREAM,
            "GenerativeService/GenerateContent" => &GEMINI,
            "GenerativeService/StreamGenerateContent" => &GEMINI_STREAM,
            _ => return None,
        },
        ("/xai_api", "Chat/GetCompletion") => &XAI,
        ("/xai_api", "Chat/GetCompletionChunk") => &XAI_STREAM,
        _ => return None,
    })
}

fn read_xai_request<'a>(
    head: &RequestHead,
    body: &'a [u8],
) -> Result<Request<'a>, UnreadableReason> {
    let mut request = openai_chat::decode::read_request(head, body)?;
    let previous = request.field("previous_response_id");
    request.attributes.previous_response_id = previous.as_ref().map(Text::untrusted);
    request.meta.stored_response_id = previous;
    Ok(request)
}
