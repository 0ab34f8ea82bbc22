//! The rows for feedback, and for the causes on which text is called in.

use clickhouse::Row;
use serde::Serialize;
use tracekeep_protocol::feedback::Record;
use tracekeep_protocol::ingest::Verdict;
use tracekeep_protocol::recall::Cause;

/// The run of no sidecar. Even the one that passed feedback on has yet to act on it.
const NO_RUN: u64 = 0;

#[derive(Row, Serialize)]
pub(crate) struct FeedbackRow {
    id: u64,
    given_at: i64,
    trace_id: String,
    response_id: String,
    kind: String,
    name: String,
    score: Option<f64>,
    label: String,
    expires_at: u32,
}

#[derive(Row, Serialize)]
pub(crate) struct CauseRow {
    subject: String,
    run: u64,
    cause: String,
}

pub(crate) struct Hindsight {
    pub(crate) feedback: Vec<FeedbackRow>,
    pub(crate) causes: Vec<CauseRow>,
}

impl Hindsight {
    pub(crate) fn new(run: u64, verdicts: Vec<Verdict>, feedback: Vec<Record>) -> Self {
        let kept = verdicts.into_iter().map(|kept| (hex::encode(kept.trace_id), run, Cause::Kept(kept.keep_reason)));
        let said = |record: &Record| Some((record.trace_id.clone() + &record.response_id, NO_RUN, record.cause()?));
        // An empty subject would match every span that has no response.
        let causes = kept.chain(feedback.iter().filter_map(said)).filter(|(subject, ..)| !subject.is_empty());
        let causes =
            causes.map(|(subject, run, cause)| CauseRow { subject, run, cause: serde_json::json!(cause).to_string() });
        Self { causes: causes.collect(), feedback: feedback.into_iter().map(FeedbackRow::from).collect() }
    }

    pub(crate) fn of_feedback(record: Record) -> Self {
        Self::new(NO_RUN, Vec::new(), vec![record])
    }
}

impl From<Record> for FeedbackRow {
    fn from(Record { id, given_at, expires_at, trace_id, response_id, kind, name, score, label }: Record) -> Self {
        Self { id, given_at, trace_id, response_id, kind, name, score, label, expires_at }
    }
}
