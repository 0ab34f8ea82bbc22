//! Tells a budget which turn and conversation a call counts towards.
//!
//! A budget must know that before the call is sent, and the relay never waits for the pipeline. So
//! under such a budget the relay runs a correlator of its own.

use std::sync::Arc;
use std::time::SystemTime;

use tracekeep_budget::BudgetContext;
use tracekeep_genai::{ContentSlot, Format, Reply, Request, RequestHead};
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::ingest::NamespaceKey;

use crate::content::ParsedDocument;
use crate::correlate::{
    CallContext, CallToPlace, CompletedCall, Correlator, Placement, StepId, ToolRef, stored_ids,
};
use crate::ids::ConversationRef;
use crate::policy::{CompiledPolicy, call_capture};
use crate::tool::{ToolHints, requested_tools};

pub struct TurnResolver {
    correlator: Correlator,
    policy: CompiledPolicy,
}

/// A call whose reply the resolver has yet to see.
pub struct ResolvedCall {
    format: &'static Format,
    role: CallRole,
}

enum CallRole {
    Chat(StepId, ToolHints),
    Other(Option<ToolRef>),
}

impl TurnResolver {
    pub fn new(policy: Arc<EffectivePolicy>, key: NamespaceKey) -> Self {
        Self {
            correlator: Correlator::default(),
            policy: CompiledPolicy::new(policy, key),
        }
    }

    /// Changes the policy and the key. The turns that are known stay so.
    pub fn configure(&mut self, policy: Arc<EffectivePolicy>, key: NamespaceKey) {
        self.policy = CompiledPolicy::new(policy, key);
    }

    pub fn on_request(
        &mut self,
        format: &'static Format,
        head: &RequestHead,
        request: &Request<'_>,
        connection: u64,
        now: SystemTime,
    ) -> (BudgetContext, ResolvedCall) {
        let content = request.content.iter();
        let documents: Vec<_> = content
            .map(|raw| ParsedDocument::new(raw.slot, raw.parse()))
            .collect();
        let context = CallContext::new(head, request, &self.policy);
        let call = CallToPlace {
            format,
            meta: &request.meta,
            context: &context,
            documents: &documents,
            is_high_risk: call_capture(&self.policy.effective, head, &request.meta).high_risk,
            policy: &self.policy,
            connection,
            started: now,
        };
        let (placement, role) = if request.meta.operation.generates() {
            let placed = self.correlator.place_chat(&call);
            let hints = ToolHints::new(request, &documents);
            (placed.placement, CallRole::Chat(placed.step, hints))
        } else {
            let placement = self.correlator.place_other(&call);
            let placement = placement.unwrap_or_else(|| Placement::alone(&context, &self.policy));
            let role = CallRole::Other(placement.tool);
            (placement, role)
        };

        let conversation = placement.turn.conversation.as_ref();
        let budget_context = BudgetContext {
            turn: hex::encode(placement.turn.trace_id),
            conversation: conversation.map(|conversation| conversation.id().to_string()),
            is_named: conversation.is_some_and(ConversationRef::is_named),
        };
        (budget_context, ResolvedCall { format, role })
    }

    /// Takes whatever came of the reply. `is_answered` is false if the call failed or was cut off.
    pub fn on_response(
        &mut self,
        call: &ResolvedCall,
        mut reply: Reply,
        is_answered: bool,
        now: SystemTime,
    ) {
        let stored_ids = stored_ids(call.format, &mut reply);
        let content = reply.into_content().into_iter();
        let documents: Vec<_> = content
            .map(|(slot, document)| ParsedDocument::new(slot, document))
            .collect();
        match call.role {
            CallRole::Chat(step, hints) => {
                let outputs = documents
                    .iter()
                    .filter(|parsed| parsed.slot == ContentSlot::Output);
                let choices: Vec<_> = outputs.map(ParsedDocument::parts).collect();
                let completed = CompletedCall {
                    choices: &choices,
                    tools: &requested_tools(&choices, is_answered, hints, &self.policy.effective),
                    stored_ids: &stored_ids,
                    may_be_retried: !is_answered,
                    tracks_mentions: self.policy.has_high_risk_routes,
                    ended: now,
                };
                self.correlator.complete_chat(step, &completed);
            }
            CallRole::Other(Some(tool)) => self.correlator.note_response(tool, &documents),
            CallRole::Other(None) => {}
        }
    }
}
