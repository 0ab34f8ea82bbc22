//! Follows each stored turn twice: as it went, and as it would have under the proposal.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use tracekeep_model::{Attributes, Operation, Outcome, Span, Text, TraceId, Usd};
use tracekeep_pipeline::denial_of_tool;
use tracekeep_pipeline::sampling::{SamplingState, TurnSignals, keep_reason};
use tracekeep_pipeline::tool_capture;
use tracekeep_policy::{
    CapturePolicy, EffectivePolicy, KeepReason, RouteAction, RouteInput, RouteVerdict,
};
use tracekeep_protocol::recall::RecallCause;
use tracekeep_protocol::simulation::SimulationResult;

use crate::budgets::{BudgetSimulator, SimulatedAdmission};
use crate::proposal::{PolicyChange, Proposal};
use crate::span::SimulatedSpan;
use crate::totals::{TotalsBuilder, TurnText};

/// A turn that has been idle this long is over.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

pub struct Simulation {
    proposal: Proposal,
    budgets: BudgetSimulator,
    turns: HashMap<TraceId, SimulatedTurn>,
    /// The feedback on each turn, with the time when it was given.
    feedback: HashMap<TraceId, Vec<(SystemTime, RecallCause)>>,
    actual: TotalsBuilder,
    proposed: TotalsBuilder,
    result: SimulationResult,
}

struct SimulatedTurn {
    change: PolicyChange,
    last_active: SystemTime,
    conversation_id: Text,
    actual_reason: Option<KeepReason>,
    actual_text: TurnText,
    sampling: SamplingState,
    proposed_text: TurnText,
    proposed_cost: Usd,
    /// True once the proposal has denied a call, since the agent is then taken to give up.
    is_denied: bool,
}

impl Simulation {
    pub fn new(proposal: Proposal) -> Self {
        Self {
            proposal,
            budgets: BudgetSimulator::new(),
            turns: HashMap::new(),
            feedback: HashMap::new(),
            actual: TotalsBuilder::default(),
            proposed: TotalsBuilder::default(),
            result: SimulationResult::default(),
        }
    }

    pub fn add_feedback(&mut self, trace_id: TraceId, given_at: SystemTime, cause: RecallCause) {
        self.feedback
            .entry(trace_id)
            .or_default()
            .push((given_at, cause));
    }

    /// Spans must come in the order of their starts.
    pub fn add_span(&mut self, stored: &SimulatedSpan) {
        let Span {
            trace_id,
            attributes,
            end,
            ..
        } = &stored.span;
        let policy_hash = attributes.policy_hash.as_deref().unwrap_or_default();
        let Some(change) = self.proposal.change(policy_hash, &stored.sender.namespace) else {
            return;
        };
        let matched = change
            .before
            .matchers(attributes.route.as_deref().unwrap_or_default());
        let route = stored.route_input(&matched);
        if stored.is_exchange() {
            self.result.calls += 1;
        }
        if change
            .after
            .policy()
            .has_undecidable_route(&route, &change.before)
        {
            self.result.unsure_calls += 1;
        }

        let known = self.turns.remove(trace_id);
        let mut turn = known.unwrap_or_else(|| SimulatedTurn::new(stored, change.clone()));
        turn.last_active = turn.last_active.max(*end);
        self.count_actual(&mut turn, stored, &change.before.capture_policy(&route));
        if !turn.is_denied {
            self.admit(&mut turn, stored, &change, route);
            self.sample(&mut turn, stored, &change, &route);
        }
        self.turns.insert(*trace_id, turn);
    }

    /// Frees what no span from `now` on can change.
    pub fn advance_to(&mut self, now: SystemTime) {
        let cutoff = now.checked_sub(LONGEST_PAUSE).unwrap_or(now);
        self.close_turns(|turn| turn.last_active < cutoff);
        self.budgets.forget_before(cutoff);
    }

    /// `period` is the time that the spans cover, from which the pace of storage is worked out.
    pub fn finish(mut self, period: Duration) -> SimulationResult {
        self.close_turns(|_| true);
        SimulationResult {
            actual: self.actual.finish(period),
            proposed: self.proposed.finish(period),
            ..self.result
        }
    }

    fn count_actual(
        &mut self,
        turn: &mut SimulatedTurn,
        stored: &SimulatedSpan,
        capture: &CapturePolicy,
    ) {
        turn.actual_reason = turn.actual_reason.max(stored.keep_reason);
        turn.actual_text.add(stored, capture);
        if turn.actual_reason.is_some() {
            self.actual
                .send_text(&mut turn.actual_text, &turn.conversation_id);
        }

        let attributes = &stored.span.attributes;
        self.actual.add_cost(attributes.cost);
        let exceeded = attributes.budgets_exceeded.as_deref().unwrap_or_default();
        let route = attributes
            .deciding_route
            .as_ref()
            .map(|route| route.to_string());
        let denied_by_route = attributes.route_action.as_deref() == Some(RouteAction::Deny.name());
        if denied_by_route {
            self.actual.add_denials(route.as_slice());
            return;
        }
        self.actual.add_warnings(route.as_slice());
        if attributes.outcome == Some(Outcome::Denied) {
            self.actual.add_denials(exceeded);
        } else {
            self.actual.add_warnings(exceeded);
        }
    }

    fn admit(
        &mut self,
        turn: &mut SimulatedTurn,
        stored: &SimulatedSpan,
        change: &PolicyChange,
        route: RouteInput<'_>,
    ) {
        let verdict = change.after.policy().capture_policy(&route).verdict;
        if let Some(warning) = verdict.as_ref().filter(|verdict| !verdict.is_denial()) {
            self.proposed
                .add_warnings(std::slice::from_ref(&warning.route));
        }
        let admission = if let Some(denial) = verdict.filter(RouteVerdict::is_denial) {
            SimulatedAdmission::Denied(denial.route)
        } else if stored.is_exchange() {
            self.budgets.admit(&change.after, stored, route)
        } else {
            SimulatedAdmission::UNLIMITED
        };
        match admission {
            SimulatedAdmission::Admitted { warnings } => {
                let cost = stored.span.attributes.cost;
                self.proposed.add_warnings(&warnings);
                self.proposed.add_cost(cost);
                turn.proposed_cost = turn.proposed_cost + cost.unwrap_or_default();
                // A reply that was withheld left no span for its tool.
                if stored.span.attributes.outcome == Some(Outcome::Denied) {
                    let mut tools = stored.span.attributes.tool_calls.iter().flatten();
                    if let Some(denied) =
                        tools.find_map(|tool| denial_of_tool(change.after.policy(), tool))
                    {
                        self.proposed.add_denials(&[denied.verdict.route]);
                        turn.is_denied = true;
                    }
                }
            }
            SimulatedAdmission::Denied(limit) => {
                self.proposed.add_denials(&[limit]);
                turn.is_denied = true;
            }
        }
    }

    fn sample(
        &mut self,
        turn: &mut SimulatedTurn,
        stored: &SimulatedSpan,
        change: &PolicyChange,
        route: &RouteInput<'_>,
    ) {
        let policy = change.after.policy();
        let mut capture = policy.capture_policy(route);
        if stored.is_sampled_with_another(&capture) {
            capture.percent = 0.0;
        }
        let reason = turn.proposed_reason(stored, &capture, policy);
        turn.sampling.record(reason, || {
            self.budgets.count_content(&change.after, stored, 0)
        });

        turn.proposed_text.add(stored, &capture);
        if turn.sampling.reason().is_some() {
            let bytes = self
                .proposed
                .send_text(&mut turn.proposed_text, &turn.conversation_id);
            if bytes > 0 {
                self.budgets.count_content(&change.after, stored, bytes);
            }
        }
    }

    fn close_turns(&mut self, is_over: impl Fn(&SimulatedTurn) -> bool) {
        for (trace_id, mut turn) in self.turns.extract_if(|_, turn| is_over(turn)) {
            self.result.turns += 1;
            if let Some(reason) = turn.actual_reason {
                self.actual.add_kept_turn(&turn.actual_text, reason);
            }

            let policy = turn.change.after.policy();
            let mut reason = turn.sampling.reason();
            for (given_at, cause) in self.feedback.remove(&trace_id).unwrap_or_default() {
                if given_at <= turn.last_active + policy.hold() {
                    reason = reason.max(cause.reason(policy));
                }
            }
            if let Some(reason) = reason {
                self.proposed
                    .send_text(&mut turn.proposed_text, &turn.conversation_id);
                self.proposed.add_kept_turn(&turn.proposed_text, reason);
            }
        }
    }
}

impl SimulatedTurn {
    fn new(first: &SimulatedSpan, change: PolicyChange) -> Self {
        Self {
            change,
            last_active: first.span.start,
            conversation_id: first
                .span
                .attributes
                .conversation_id
                .clone()
                .unwrap_or_default(),
            actual_reason: None,
            actual_text: TurnText::default(),
            sampling: SamplingState::default(),
            proposed_text: TurnText::default(),
            proposed_cost: Usd::default(),
            is_denied: false,
        }
    }

    /// Returns the reason for keeping the turn that this span would have given the pipeline.
    fn proposed_reason(
        &self,
        stored: &SimulatedSpan,
        capture: &CapturePolicy,
        policy: &EffectivePolicy,
    ) -> Option<KeepReason> {
        let span = &stored.span;
        if self.is_denied {
            return keep_reason(&as_denied(span), TurnSignals::default(), capture, policy);
        }
        // The root span only sums its steps up.
        if stored.is_inferred(Operation::InvokeAgent) {
            return None;
        }
        let mut requested_tools = span.attributes.tool_calls.iter().flatten();
        if requested_tools.any(|tool| tool_capture(policy, tool).high_risk) {
            return Some(KeepReason::HighRisk);
        }

        let signals = TurnSignals {
            cost: self.proposed_cost,
            tool_repeats: span.attributes.tool_repeats.unwrap_or(0) as u32,
        };
        if span.attributes.outcome == Some(Outcome::Denied) {
            // A call that was in fact denied, and that the proposal admits, is taken to go well.
            let mut admitted = span.clone();
            admitted.attributes.outcome = Some(Outcome::Ok);
            return keep_reason(&admitted, signals, capture, policy);
        }
        keep_reason(span, signals, capture, policy)
    }
}

/// Returns the span that a call would have left if it had been denied.
fn as_denied(span: &Span) -> Span {
    let attributes = Attributes {
        outcome: Some(Outcome::Denied),
        ..Attributes::default()
    };
    Span {
        name: String::new(),
        end: span.start,
        attributes,
        ..*span
    }
}
