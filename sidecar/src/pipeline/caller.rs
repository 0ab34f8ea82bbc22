//! What the agent says, in baggage, headers and body fields, about where a call belongs and whom it is for.

use tracekeep_genai::{Attributes, Request, RequestHead, SpanId, TraceId, Value, attr};
use tracekeep_policy::{EffectivePolicy, Field, Location};

use super::rules::Rules;

pub(super) struct Caller {
    pub(super) parent: Option<(TraceId, SpanId)>,
    pub(super) conversation: Option<String>,
    /// How many earlier attempts the SDK says that it made.
    pub(super) resends: Option<u64>,
    pub(super) prompt_version: Option<String>,
    pub(super) labels: Labels,
}

/// Once one call of a turn has given these, its other steps have them too.
#[derive(Clone, Debug, Default)]
pub(super) struct Labels([Option<Value>; 4]);

const LABELS: [(Field, &str); 4] = [
    (Field::User, attr::USER),
    (Field::Channel, attr::CHANNEL),
    (Field::Purpose, attr::PURPOSE),
    (Field::BusinessId, attr::BUSINESS_ID),
];

pub(crate) fn context_field(
    policy: &EffectivePolicy,
    head: &RequestHead,
    request: &Request<'_>,
    field: Field,
) -> Option<String> {
    policy.locations(field).find_map(|location| match location {
        Location::Baggage(key) => request.baggage(head, key),
        Location::Header(name) => Some(head.header(name)).filter(|value| !value.is_empty()).map(str::to_owned),
        Location::Body(path) => request.field(path),
    })
}

impl Caller {
    pub(super) fn of(head: &RequestHead, request: &Request<'_>, rules: &Rules) -> Self {
        let find = |field| context_field(&rules.policy, head, request, field);
        Self {
            parent: request.parent(head),
            conversation: find(Field::Conversation),
            resends: head.resend_count(),
            prompt_version: find(Field::PromptVersion),
            labels: Labels::new(rules, find),
        }
    }
}

impl Labels {
    pub(super) fn new(rules: &Rules, find: impl Fn(Field) -> Option<String>) -> Self {
        let recorded = |field: Field, value: String| {
            if field == Field::User { rules.key.pseudonym(value.as_bytes()) } else { rules.harmless(&value) }
        };
        Self(LABELS.map(|(field, _)| find(field).map(|value| Value::label(recorded(field, value)))))
    }

    pub(super) fn user(&self) -> &str {
        if let Some(Value::Label(pseudonym)) = &self.0[0] { pseudonym } else { "" }
    }

    pub(super) fn fill_from(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0).filter(|(own, _)| own.is_none()) {
            own.clone_from(other);
        }
    }

    pub(super) fn describe(self, attributes: &mut Attributes) {
        LABELS.into_iter().zip(self.0).for_each(|((_, name), value)| attributes.add_some(name, value));
    }
}
