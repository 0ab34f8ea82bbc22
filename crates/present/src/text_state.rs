//! Says why a trace has its text, or why some or all of it is missing.

use tracekeep_model::Outcome;
use tracekeep_policy::KeepReason;
use tracekeep_protocol::query::{CaptureProof, CaptureStatus, TextState, Trace};
use tracekeep_protocol::tally::Shortfall;

use crate::loss::describe_loss;

/// Returns one to three sentences.
pub fn describe_text_state(trace: &Trace) -> String {
    let capture = &trace.capture;
    let stored_reason = match trace.summary.keep_reason.as_str() {
        "" => capture.reason.as_str(),
        name => name,
    };
    let reason = match KeepReason::named(stored_reason) {
        Some(reason) => describe_keep_reason(reason),
        None => stored_reason,
    };

    let state = match trace.text {
        TextState::Shown => format!("Kept because {reason}."),
        TextState::Withheld => format!("Kept because {reason}. Your role may not read its text."),
        TextState::Barred => {
            format!("Kept because {reason}, but its policy allows no text for these calls.")
        }
        TextState::Pending => {
            return format!("To be kept because {reason}, but its text has not arrived yet.");
        }
        TextState::Lost => {
            let causes = describe_causes(capture);
            return format!("Facts only: {reason}, but its text was lost because {causes}.");
        }
        TextState::NotChosen if stands_out(trace) => {
            "Facts only: it was not in the sample, and its policy keeps no text for what went wrong."
                .to_owned()
        }
        TextState::NotChosen => {
            "Facts only: nothing stood out, and it was not in the sample.".to_owned()
        }
        TextState::NoPolicy => return "Facts only: no policy selected its pod.".to_owned(),
        TextState::Expired => "Facts only: its text was kept, and has expired.".to_owned(),
        TextState::Erased => return "Facts only: it has been erased.".to_owned(),
    };
    match describe_doubt(capture) {
        Some(doubt) => format!("{state} {doubt}"),
        None => state,
    }
}

/// Returns a sentence for whoever gives feedback, if some or all of the turn's text is gone.
pub fn warn_of_missing_text(trace: &Trace) -> Option<String> {
    let causes = describe_causes(&trace.capture);
    match trace.text {
        TextState::Lost => Some(format!("The turn's text is gone, because {causes}.")),
        TextState::Expired => Some("The turn's text is gone, because it has expired.".to_owned()),
        TextState::Erased => Some("The turn's text is gone, because it was erased.".to_owned()),
        TextState::Shown | TextState::Withheld if !causes.is_empty() => {
            Some(format!("Some of the turn is gone, because {causes}."))
        }
        _ => None,
    }
}

/// Returns the note on a span that lacks its text, in a trace that has some.
pub(crate) fn missing_text_note(state: TextState) -> Option<&'static str> {
    match state {
        TextState::Shown | TextState::Withheld => None,
        TextState::NotChosen => Some("text not kept by its pod"),
        TextState::NoPolicy => Some("no text: its pod had no policy"),
        TextState::Barred => Some("text withheld by policy"),
        TextState::Expired => Some("text expired"),
        TextState::Erased => Some("text erased"),
        TextState::Pending => Some("text not here yet"),
        TextState::Lost => Some("text lost"),
    }
}

/// Returns a sentence if the trace may be less than the whole turn.
fn describe_doubt(capture: &CaptureProof) -> Option<String> {
    match capture.status {
        // The state of the text has said this already.
        CaptureStatus::Missed if capture.losses == [Shortfall::NoText.name()] => None,
        CaptureStatus::Missed => Some(format!(
            "Some of it was lost because {}.",
            describe_causes(capture)
        )),
        CaptureStatus::Pending => Some("More of it may still arrive.".to_owned()),
        CaptureStatus::TurnUnknown if capture.reason == KeepReason::HighRisk.name() => {
            Some("It has no question, so the turn that made the call is unknown.".to_owned())
        }
        CaptureStatus::TurnUnknown | CaptureStatus::Captured | CaptureStatus::NotKnown => None,
    }
}

fn describe_causes(capture: &CaptureProof) -> String {
    let causes = capture.losses.iter();
    let clauses: Vec<_> = causes.map(|cause| describe_loss(cause).why).collect();
    clauses.join(", and ")
}

/// Returns whether a reader would see something wrong in the trace, whatever its policy ignores.
fn stands_out(trace: &Trace) -> bool {
    let has_complaint = trace.feedback.iter().any(|annotation| {
        annotation.kind == "hand_over"
            || (annotation.kind == "thumbs" && annotation.score == Some(0.0))
    });
    let has_failure = trace
        .spans
        .iter()
        .filter_map(|span| Outcome::named(&span.outcome))
        .any(Outcome::is_failure);
    has_complaint || has_failure
}

fn describe_keep_reason(reason: KeepReason) -> &'static str {
    match reason {
        KeepReason::PossiblyHighRisk => "it may have made a high-risk call whose turn is unknown",
        KeepReason::HighRisk => "it touched a high-risk route",
        KeepReason::Error => "a call failed",
        KeepReason::Timeout => "a call timed out",
        KeepReason::ToolFailure => "a tool failed",
        KeepReason::Denied => "a route, a budget or a rate limit refused a call",
        KeepReason::ThumbsDown => "it got a thumbs-down",
        KeepReason::LowScore => "it got a low score",
        KeepReason::HandOver => "a person took over",
        KeepReason::Truncated => "a reply was cut short",
        KeepReason::Refused => "a reply was withheld",
        KeepReason::Unparseable => "structured output did not parse",
        KeepReason::Loop => "the model asked for one tool again and again",
        KeepReason::Aborted => "the agent hung up",
        KeepReason::Costly => "it cost more than the policy expects",
        KeepReason::Slow => "a step was slow",
        KeepReason::Sampled => "it fell in the sample",
    }
}
