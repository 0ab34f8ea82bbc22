//! From a request and its reply to the facts of a span.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use crate::{Attributes, Format, Operation, Provider, Reply, RequestHead, Unreadable, Usage, Usd, Value, attr, price};

/// How the HTTP exchange ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The agent went away first.
    Aborted,
    /// The connection to the server failed; the label is the `error.type`.
    Broken(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Ok,
    ToolCall,
    Truncated,
    Refused,
    Error,
    Timeout,
    Aborted,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolCall => "tool_call",
            Self::Truncated => "truncated",
            Self::Refused => "refused",
            Self::Error => "error",
            Self::Timeout => "timeout",
            Self::Aborted => "aborted",
        }
    }

    /// Whether the agent got no usable answer, and may well try again.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Timeout | Self::Aborted)
    }
}

/// One finished HTTP exchange.
#[derive(Debug)]
pub struct CallRecord<'a> {
    pub format: &'static Format,
    pub head: &'a RequestHead,
    pub operation: Operation,
    pub model: Option<&'a str>,
    pub stream: bool,
    pub request_bytes: usize,
    pub request_unreadable: Option<Unreadable>,
    pub started: SystemTime,
    pub status: Option<StatusCode>,
    pub first_chunk: Option<Duration>,
    pub reply: &'a Reply,
    pub ending: Ending,
}

impl CallRecord<'_> {
    pub fn outcome(&self) -> Outcome {
        match (self.ending, self.status) {
            (Ending::Broken("timeout"), _) | (_, Some(StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT)) => {
                Outcome::Timeout
            }
            _ if self.error_type().is_some() => Outcome::Error,
            (Ending::Aborted, _) => Outcome::Aborted,
            _ => match self.reply.shortfall {
                Some(shortfall) => shortfall,
                None if self.reply.tool_names().next().is_some() => Outcome::ToolCall,
                None => Outcome::Ok,
            },
        }
    }

    fn error_type(&self) -> Option<Value> {
        let by_status = self.status.filter(|status| status.as_u16() >= 400).map(|status| Value::label(status.as_str()));
        match (&self.reply.failure, self.ending) {
            (Some(failure), _) => Some(failure.kind.clone().map(Value::Text).or(by_status).unwrap_or("_OTHER".into())),
            (None, Ending::Broken(cause)) => Some(cause.into()),
            (None, Ending::Complete) if by_status.is_none() && self.stopped_short() => Some("incomplete_stream".into()),
            (None, _) => by_status,
        }
    }

    /// Whether a model's stream closed cleanly but with no sign that it had finished.
    fn stopped_short(&self) -> bool {
        let succeeded = self.status.is_some_and(|status| status.is_success());
        let has_finish = self.reply.finish_reasons().any(|reason| reason.is_some());
        self.stream && succeeded && !self.reply.ended && !has_finish && self.unreadable().is_none()
    }

    pub fn unreadable(&self) -> Option<Unreadable> {
        self.request_unreadable.or(self.reply.unreadable)
    }

    /// The tokens that the call used, if a model worked on it. A call that the server refused, or
    /// that never reached it, used none.
    pub fn usage(&self) -> Option<Usage> {
        let mut usage = self.reply.usage.clone();
        let accepted = self.status.map_or(self.ending == Ending::Aborted, |status| status.is_success());
        let worked = accepted && (self.reply.failure.is_none() || self.reply.output_bytes > 0);
        if worked && self.operation.uses_model() {
            let whole = self.ending == Ending::Complete && !self.stopped_short();
            usage.estimate(self.request_bytes, self.reply.output_bytes, whole);
        }
        (usage.input.is_some() || usage.output.is_some()).then_some(usage)
    }

    /// `None` for an unpriced model.
    pub fn cost(&self, usage: &Usage) -> Option<Usd> {
        let tier = self.reply.service_tier.as_deref();
        let mut models = self.reply.model.as_deref().into_iter().chain(self.model);
        usage
            .reported_cost
            .or_else(|| models.find_map(|model| price::cost(self.head, model, usage, tier, self.started)))
    }

    pub fn span_name(&self) -> String {
        match self.model {
            Some(model) => format!("{} {model}", self.operation.name()),
            None if self.operation.uses_model() => self.operation.name().to_owned(),
            None => format!("{} {}", self.head.method, self.head.host),
        }
    }

    pub fn describe(&self, usage: Option<&Usage>, cost: Option<Usd>, attributes: &mut Attributes) {
        let (reply, outcome) = (self.reply, self.outcome());
        attributes.add(attr::OPERATION, self.operation.name());
        attributes.add(attr::HTTP_METHOD, self.head.method.to_string());
        attributes.add_some(attr::HTTP_STATUS, self.status.map(|status| status.as_u16()));
        attributes.add(attr::SERVER_ADDRESS, Value::label(&self.head.host));
        attributes.add(attr::SERVER_PORT, self.head.port);
        attributes.add_some(attr::ERROR_TYPE, self.error_type());
        attributes.add_some(attr::UNREADABLE, self.unreadable().map(Unreadable::name));
        if !self.operation.uses_model() {
            return;
        }
        attributes
            .add(attr::PROVIDER, Provider::at(&self.head.host).map_or(self.format.maker, |provider| provider.name));
        attributes.add_some(attr::REQUEST_MODEL, self.model.map(str::to_owned));
        attributes.add_some(attr::REQUEST_STREAM, self.stream.then_some(true));
        attributes.add_some(attr::RESPONSE_ID, reply.id.clone());
        attributes.add_some(attr::RESPONSE_MODEL, reply.model.clone());
        let missing = outcome.is_failure().then_some("error");
        let reasons = reply.finish_reasons().filter_map(|reason| reason.or(missing));
        attributes.add_some(attr::FINISH_REASONS, list(reasons));
        attributes.add_some(attr::TOOL_CALLS, list(reply.tool_names()));
        let first_chunk = self.first_chunk.filter(|_| self.stream);
        attributes.add_some(attr::TIME_TO_FIRST_CHUNK, first_chunk.map(|wait| wait.as_secs_f64()));
        usage.inspect(|usage| usage.describe(attributes));
        attributes.add_some(attr::COST_USD, cost.map(Usd::dollars));
    }
}

fn list<'a>(items: impl Iterator<Item = &'a str>) -> Option<Vec<String>> {
    Some(items.map(str::to_owned).collect::<Vec<_>>()).filter(|list| !list.is_empty())
}
