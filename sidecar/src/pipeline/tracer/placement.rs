//! Which turn a new call belongs to. The agent's own trace context wins; without it, a chat call is
//! placed by its history and any other call by which turn is waiting on a tool.

use std::rc::Rc;
use std::time::SystemTime;

use tracekeep_genai::{Caller, Document, SpanId, TraceId};
use tracekeep_policy::{KeepReason, Treatment};

use super::{Tracer, random_id};
use crate::pipeline::documents::{Content, Rules};
use crate::pipeline::history::History;
use crate::pipeline::links::{Conversation, Earlier, Place};
use crate::pipeline::sink::Sink;

/// How much of a request is compared with the arguments of the awaited tools.
const COMPARED_BYTES: usize = 4096;
const MAX_CONVERSATION_ID_BYTES: usize = 128;

pub(super) struct Placement {
    pub(super) place: Place,
    pub(super) parent: Option<SpanId>,
    /// As in `tracekeep.link`; `None` for a call that stands alone.
    pub(super) link: Option<&'static str>,
    /// Whether the agent gave the trace.
    pub(super) given: bool,
    pub(super) is_new: bool,
    /// The verdict of the same turn's earlier calls, where the agent put them in another trace.
    pub(super) inherited: Option<KeepReason>,
}

impl Placement {
    fn at(place: Place, parent: Option<SpanId>, link: Option<&'static str>, is_new: bool) -> Self {
        Self { place, parent, link, given: false, is_new, inherited: None }
    }

    fn given((trace_id, parent): (TraceId, SpanId), conversation: Option<(Rc<Conversation>, u32)>) -> Self {
        Self {
            given: true,
            ..Self::at(Place { trace_id, root: None, conversation }, Some(parent), Some("given"), true)
        }
    }
}

impl<S: Sink> Tracer<S> {
    pub(super) fn place_by_history(
        &mut self,
        history: &History,
        content: &Content,
        caller: &Caller,
        rules: &Rc<Rules>,
        now: SystemTime,
    ) -> Placement {
        let earlier = self.links.find(history, caller);
        let continued = earlier.as_ref().and_then(|Earlier { place, questions }| {
            place.conversation.clone().map(|(conversation, index)| (conversation, index + questions))
        });
        let conversation = Some(continued.unwrap_or_else(|| (conversation(caller, rules), history.questions.max(1))));
        let mut placement = match (caller.parent, &earlier) {
            (Some(parent), _) => Placement::given(parent, conversation),
            (None, Some(Earlier { place, questions: 0 })) => {
                Placement::at(place.clone(), place.root, Some("inferred"), false)
            }
            (None, _) => {
                let root = Some(random_id());
                Placement::at(Place { trace_id: random_id(), root, conversation }, root, Some("inferred"), true)
            }
        };
        let news = &content[history.news_from..];
        let elsewhere = earlier.filter(|earlier| earlier.place.trace_id != placement.place.trace_id);
        for trace_id in
            [placement.place.trace_id].iter().chain(elsewhere.as_ref().map(|earlier| &earlier.place.trace_id))
        {
            let Some(turn) = self.turns.get(trace_id) else { continue };
            for tool in std::mem::take(&mut turn.awaited) {
                let Some((result, failed)) = tool.result_in(news) else {
                    turn.awaited.push(tool);
                    continue;
                };
                let result = self.documents.hold(Document::Json(result.clone()));
                turn.add_tool(tool, Some((result, failed)), now, &mut self.context);
            }
        }
        if let Some(Earlier { place, questions }) = elsewhere {
            placement.inherited =
                self.turns.get(&place.trace_id).and_then(|turn| turn.kept()).filter(|_| questions == 0);
            self.turns.end(&place.trace_id, &mut self.context);
        }
        if let Some(turn) = self.turns.get(&placement.place.trace_id) {
            turn.place.conversation = turn.place.conversation.take().or(placement.place.conversation.clone());
        }
        placement
    }

    pub(super) fn place_by_waiting(
        &mut self,
        content: &Content,
        caller: &Caller,
        treatment: &Treatment,
        rules: &Rc<Rules>,
        now: SystemTime,
    ) -> Placement {
        let conversation = caller.conversation.as_ref().map(|_| conversation(caller, rules));
        if let Some(parent) = caller.parent {
            return Placement::given(parent, conversation.map(|given| (given, 1)));
        }
        let in_conversation = |place: &Place| {
            conversation
                .as_ref()
                .is_none_or(|given| place.conversation.as_ref().is_some_and(|(own, _)| own.id == given.id))
        };
        let mut waiting: Vec<_> = self.turns.waiting().filter(|turn| in_conversation(&turn.place)).collect();
        if treatment.high_risk {
            self.last_stray_risk = Some(now);
            waiting.iter_mut().for_each(|turn| turn.keep(Some(KeepReason::HighRisk), treatment, &mut self.context));
        }
        let link = match waiting.len() {
            0 => None,
            1 => Some("inferred"),
            _ => Some("ambiguous"),
        };
        // Among several tools, the one whose arguments show in the request is the likely caller.
        let tools = waiting
            .iter()
            .enumerate()
            .flat_map(|(turn, waiting)| (0..waiting.awaited.len()).map(move |tool| (turn, tool)));
        let tools: Vec<_> = tools.collect();
        let request = if tools.len() > 1 { comparable(content) } else { String::new() };
        let likely = sole_best(
            tools.into_iter().map(|(turn, tool)| (waiting[turn].awaited[tool].likeness(&request), (turn, tool))),
        );
        match (likely, &mut waiting[..]) {
            (Some((turn, tool)), waiting) => {
                let turn = &mut waiting[turn];
                turn.awaited[tool].has_calls = true;
                Placement::at(turn.place.clone(), Some(turn.awaited[tool].span_id), link, false)
            }
            (None, [only]) => Placement::at(only.place.clone(), only.awaited[0].parent, link, false),
            (None, _) => {
                Placement::at(Place { trace_id: random_id(), root: None, conversation: None }, None, link, true)
            }
        }
    }
}

/// The given conversation, or a new one. An id that is personal data is replaced by its hash, since
/// masking it would merge every such conversation into one.
fn conversation(caller: &Caller, rules: &Rules) -> Rc<Conversation> {
    let id = match &caller.conversation {
        Some(id) if id.len() <= MAX_CONVERSATION_ID_BYTES && rules.redactor.find(id).is_empty() => {
            return Rc::new(Conversation { id: id.clone(), given: true });
        }
        Some(id) => rules.pseudonym(id),
        None => random_id(),
    };
    Rc::new(Conversation { id: hex::encode(id), given: false })
}

fn comparable(content: &Content) -> String {
    let mut text: String = content.iter().filter_map(|(_, held)| serde_json::to_string(&held.document).ok()).collect();
    text.truncate(text.floor_char_boundary(COMPARED_BYTES));
    text
}

/// The item with the highest score, unless another has the same.
fn sole_best<T>(scored: impl Iterator<Item = (usize, T)>) -> Option<T> {
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by_key(|(score, _)| *score);
    let (score, best) = scored.pop()?;
    scored.last().is_none_or(|(next, _)| *next < score).then_some(best)
}
