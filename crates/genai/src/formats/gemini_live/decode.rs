//! Decodes the request for one turn of Gemini Live, and the server's messages for it.

use tracekeep_model::Outcome;

use super::{PREVIOUS_CALL, THIS_CALL};
use crate::formats::StreamEvent;
use crate::formats::gemini::decode as gemini;
use crate::reply::ONLY_CHOICE;
use crate::{Part, Reply, Request, RequestHead, UnreadableReason};

pub(super) fn read_request<'a>(
    head: &RequestHead,
    body: &'a [u8],
) -> Result<Request<'a>, UnreadableReason> {
    let mut request = gemini::read_request(head, body)?;
    request.meta.stream = true;
    request.meta.stored_response_id = request.field(PREVIOUS_CALL);
    Ok(request)
}

pub(super) fn read_event(StreamEvent { data, .. }: StreamEvent<'_>, reply: &mut Reply) {
    if data.has("error") {
        reply.set_error(data);
    }
    reply.add_item_id(data.get(THIS_CALL));
    let content = data.get("serverContent");
    // The session describes all of the speech at once.
    let parts = content
        .at("modelTurn.parts")
        .items()
        .filter(|part| !part.has("inlineData"));
    let transcript = content
        .at("outputTranscription.text")
        .text()
        .map(Part::from_text);
    let calls = data
        .at("toolCall.functionCalls")
        .items()
        .map(gemini::parse_call);
    let speech = Part::described(data.get("speech"));
    for part in parts
        .map(gemini::parse_part)
        .chain(transcript)
        .chain(calls)
        .chain(speech)
    {
        reply.append_part(ONLY_CHOICE, part);
    }
    reply.add_heard_text(content.at("inputTranscription.text").str());
    gemini::read_usage(data.get("usageMetadata"), reply);

    let reason = content.get("turnCompleteReason");
    match reason.str() {
        "" | "TURN_COMPLETE_REASON_UNSPECIFIED" | "NEED_MORE_INPUT" => {}
        "RESPONSE_REJECTED" => reply.abnormal_outcome = Some(Outcome::Refused),
        _ => reply.set_finish_reason(ONLY_CHOICE, reason),
    }
    reply.ended |= content.get("turnComplete").is_true() || data.has("toolCall");
}
