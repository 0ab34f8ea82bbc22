//! Follows each call from its request to its span, and finds the turn that it belongs to.

mod placement;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracekeep_genai::{
    Attributes, CallRecord, Caller, Document, Ending, Format, Operation, Outcome, Part, Reply, Request, RequestHead,
    Slot, SpanKind, Unreadable, Usage, Usd, attr,
};
use tracekeep_policy::{Call, EffectivePolicy, KeepReason, Treatment};

use self::placement::Placement;
use super::documents::{Content, Documents, Rules};
use super::history::History;
use super::http_call;
use super::links::Links;
use super::meter::Meter;
use super::queue::{Began, CallId, Ended, Event};
use super::sink::Sink;
use super::tools::{self, AwaitedTool};
use super::turn::{Context, Step};
use super::turns::Turns;
use crate::metrics::Metrics;

/// How long a failed turn stays open for a retry; SDKs follow a `retry-after` of up to a minute or so.
const RETRY_WAIT: Duration = Duration::from_secs(90);
/// A trace that the agent began may go on after a final answer. Destinations that cannot add text
/// later get its spans only after this much quiet.
const GIVEN_TRACE_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    pub(crate) agent: String,
    /// The memory for turns that wait for a verdict.
    pub(crate) hold_bytes: usize,
    /// For pseudonyms.
    pub(crate) key: [u8; 32],
}

/// A call between its two events.
struct OpenCall {
    format: &'static Format,
    head: RequestHead,
    operation: Operation,
    model: Option<String>,
    stream: bool,
    size: usize,
    unreadable: Option<Unreadable>,
    started: SystemTime,
    attributes: Attributes,
    content: Content,
    /// For a chat call.
    history: Option<History>,
    placement: Placement,
    treatment: Treatment,
    rules: Rc<Rules>,
}

pub(super) struct Tracer<S> {
    context: Context<S>,
    hold_bytes: usize,
    key: [u8; 32],
    rules: Option<Rc<Rules>>,
    documents: Documents,
    links: Links,
    turns: Turns,
    open: HashMap<CallId, OpenCall>,
    /// When the last high-risk call came that had no trace context.
    last_stray_risk: Option<SystemTime>,
}

impl<S: Sink> Tracer<S> {
    pub(super) fn new(Settings { agent, hold_bytes, key }: Settings, sink: S, metrics: Arc<Metrics>) -> Self {
        let meter = Meter::default();
        Self {
            documents: Documents::new(meter.clone()),
            context: Context { sink, metrics, meter, agent },
            hold_bytes,
            key,
            rules: None,
            links: Links::new(),
            turns: Turns::new(),
            open: HashMap::new(),
            last_stray_risk: None,
        }
    }

    pub(super) fn sink(&mut self) -> &mut S {
        &mut self.context.sink
    }

    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Began(id, began, _room) => {
                let call = self.begin(*began);
                self.open.insert(id, call);
            }
            Event::Ended(ended) => {
                if let Some(call) = self.open.remove(&ended.ticket.call) {
                    self.end(call, *ended);
                }
            }
        }
        self.turns.shrink(self.hold_bytes, &mut self.context);
    }

    pub(super) fn tick(&mut self, now: SystemTime) {
        self.turns.tick(now, &mut self.context);
        self.context.metrics.held_bytes.set(self.held_bytes() as i64);
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.context.meter.bytes()
    }

    /// Decides every open turn.
    pub(super) fn finish(mut self) -> S {
        self.turns.end_all(&mut self.context);
        self.context.sink
    }

    fn rules(&mut self, policy: Arc<EffectivePolicy>) -> Rc<Rules> {
        let current = self.rules.take().filter(|rules| Arc::ptr_eq(&rules.policy, &policy));
        self.rules
            .insert(current.unwrap_or_else(|| Rc::new(Rules { redactor: policy.redactor(), policy, key: self.key })))
            .clone()
    }

    fn begin(&mut self, Began { policy, format, head, body, size, mut unreadable, started }: Began) -> OpenCall {
        let rules = self.rules(policy);
        let Request { operation, model, stream, attributes, content } =
            format.read_request(&head, &body).unwrap_or_else(|why| {
                unreadable.get_or_insert(why);
                Request::new(format.operation)
            });
        let content: Content =
            content.iter().map(|unparsed| (unparsed.slot, self.documents.read(format, unparsed))).collect();
        let treatment =
            rules.policy.treatment(&Call { model: model.as_deref(), ..http_call(&head, &head.resolved_path()) });
        let caller = Caller::of(&head);
        let history = (operation == Operation::Chat).then(|| History::of(&content, caller.conversation.as_deref()));
        let placement = match &history {
            Some(history) => self.place_by_history(history, &content, &caller, &rules, started),
            None => self.place_by_waiting(&content, &caller, &treatment, &rules, started),
        };
        let turn = self.turns.enter(&placement.place, placement.is_new, &rules, started, &self.context);
        turn.open_calls += 1;
        turn.keep(
            placement.inherited.max(treatment.high_risk.then_some(KeepReason::HighRisk)),
            &treatment,
            &mut self.context,
        );
        OpenCall {
            format,
            head,
            operation,
            model,
            stream,
            size,
            unreadable,
            started,
            attributes,
            content,
            history,
            placement,
            treatment,
            rules,
        }
    }

    fn end(&mut self, mut call: OpenCall, ended: Ended) {
        let Ended { status, reader, first_chunk, took, ending, ticket: _room } = ended;
        let reply = match reader {
            Ok(reader) => reader.map(|reader| reader.finish(ending == Ending::Complete)).unwrap_or_default(),
            Err(why) => Reply::unread(why),
        };
        let record = CallRecord {
            format: call.format,
            head: &call.head,
            operation: call.operation,
            model: call.model.as_deref(),
            stream: call.stream,
            request_bytes: call.size,
            request_unreadable: call.unreadable,
            started: call.started,
            status,
            first_chunk,
            reply: &reply,
            ending,
        };
        let (outcome, usage, name) = (record.outcome(), record.usage(), record.span_name());
        let cost = usage.as_ref().and_then(|usage| record.cost(usage));
        record.describe(usage.as_ref(), cost, &mut call.attributes);
        call.attributes.add_some(attr::LINK, call.placement.link);
        measure(&self.context.metrics, &record, outcome, usage.as_ref(), cost);

        let end = call.started + took;
        call.content
            .extend(reply.into_content().into_iter().map(|(slot, document)| (slot, self.documents.hold(document))));
        let awaited = self.file(&call, outcome, end);
        tools::withhold(&mut call.content, &call.rules.policy, &self.documents);

        let OpenCall { placement: Placement { place, parent, .. }, attributes, content, treatment, rules, .. } = call;
        let turn = self.turns.enter(&place, false, &rules, end, &self.context);
        turn.open_calls -= 1;
        turn.count(usage.as_ref(), cost, call.history.is_some().then_some(outcome));
        // An agent may start a tool while the reply that asks for it is still streaming.
        let answering_since =
            first_chunk.map(|wait| call.started + wait).filter(|_| call.stream && parent == place.root);
        let suspect = answering_since.is_some_and(|since| self.last_stray_risk >= Some(since));
        for tool in &awaited {
            turn.keep(
                (tool.treatment.high_risk || suspect).then_some(KeepReason::HighRisk),
                &tool.treatment,
                &mut self.context,
            );
        }
        turn.awaited.extend(awaited);
        let (id, kind, start) = (random_id(), SpanKind::Client, call.started);
        let step =
            Step { id, parent, name, kind, start, end, outcome: Some(outcome), attributes, content, treatment, rules };
        turn.add(step, true, &mut self.context);

        match (turn.awaited.is_empty(), call.placement.given) {
            (false, _) => {}
            (true, true) => self.turns.end_after(&place.trace_id, GIVEN_TRACE_WAIT),
            (true, false) if outcome.is_failure() && call.history.is_some() => {
                self.turns.end_after(&place.trace_id, RETRY_WAIT)
            }
            (true, false) => self.turns.end(&place.trace_id, &mut self.context),
        }
    }

    /// Files a chat call for the request that will continue it, and returns the tools that it asks for.
    fn file(&mut self, call: &OpenCall, outcome: Outcome, end: SystemTime) -> Vec<AwaitedTool> {
        let Some(history) = &call.history else { return Vec::new() };
        if outcome.is_failure() {
            self.links.file_failure(history, &call.placement.place);
        }
        let replies = || call.content.iter().filter(|(slot, _)| *slot == Slot::Output).map(|(_, held)| held.parts());
        for reply in replies() {
            self.links.file_reply(history.keys_of_reply(reply), &call.placement.place);
        }
        let awaited = replies().flatten().filter_map(|part| {
            let Part::ToolCall { id, name, arguments } = part else { return None };
            let mut treatment = tools::treatment(&call.rules.policy, name);
            // Its arguments are part of this call's text, and it takes this call's chance of being sampled.
            treatment.content &= call.treatment.content;
            if treatment.route.is_none() {
                treatment.percent = call.treatment.percent;
            }
            Some(AwaitedTool {
                call_id: id.clone(),
                name: name.clone(),
                span_id: random_id(),
                parent: call.placement.parent,
                arguments: self.documents.hold(Document::Json(arguments.clone())),
                asked: end,
                treatment,
                rules: call.rules.clone(),
                has_calls: false,
            })
        });
        awaited.collect()
    }
}

fn random_id<const N: usize>() -> [u8; N] {
    let mut id = [0; N];
    fastrand::fill(&mut id);
    id
}

fn measure(metrics: &Metrics, record: &CallRecord<'_>, outcome: Outcome, usage: Option<&Usage>, cost: Option<Usd>) {
    metrics.calls.get_or_create(&[("operation", record.operation.name()), ("outcome", outcome.name())]).inc();
    if let Some(why) = record.unreadable() {
        metrics.unreadable.get_or_create(&[("reason", why.name())]).inc();
    }
    let Some(usage) = usage else { return };
    for (direction, tokens) in [("input", usage.input), ("output", usage.output)] {
        metrics.tokens.get_or_create(&[("direction", direction)]).inc_by(tokens.unwrap_or(0));
    }
    match cost {
        Some(cost) => _ = metrics.cost.inc_by(cost.dollars()),
        None => _ = metrics.unpriced.inc(),
    }
}
