//! Says what a provider charges for a call that no format reads.

use std::sync::LazyLock;

use http::Method;

use crate::provider::wildcard::matches_end_of_path;
use crate::{DeclaredApi, Provider, RequestHead};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    Free,
    /// The call may cost something, which its reply may state.
    Paid,
    /// The call starts work whose usage the sidecar never sees.
    Unmetered,
    /// The call starts unmetered work in which a model may ask the agent for tools.
    Conversation,
}

/// One section of `paths.txt`.
struct PathList {
    charge: Charge,
    /// The list applies to every provider if none is named.
    providers: Vec<&'static str>,
    patterns: Vec<&'static str>,
}

static LISTS: LazyLock<Vec<PathList>> = LazyLock::new(|| {
    let mut lists = Vec::new();
    for line in include_str!("paths.txt").lines() {
        if let Some(heading) = line.strip_prefix('[') {
            let mut words = heading.trim_end_matches(']').split(' ');
            lists.push(PathList {
                charge: match words.next() {
                    Some("free") => Charge::Free,
                    Some("conversation") => Charge::Conversation,
                    _ => Charge::Unmetered,
                },
                providers: words.collect(),
                patterns: Vec::new(),
            });
        } else if let Some(list) = lists.last_mut().filter(|_| !line.starts_with('#')) {
            list.patterns.extend(line.split_ascii_whitespace());
        }
    }
    lists
});

impl Charge {
    pub(crate) fn of(head: &RequestHead) -> Self {
        if head.declared_api() == Some(DeclaredApi::Free) {
            return Self::Free;
        }
        if head.is_websocket() {
            // The calls of a session that can be read are charged one by one.
            return head
                .session_api()
                .map_or(Self::Conversation, |_| Self::Free);
        }
        if [Method::GET, Method::HEAD, Method::OPTIONS, Method::DELETE].contains(&head.method) {
            return Self::Free;
        }
        let path = head.resolved_path();
        let is_match = |list: &&PathList| list.matches(head.provider(), path.trim_end_matches('/'));
        match LISTS.iter().find(is_match) {
            Some(list) => list.charge,
            None if head.is_grpc() => Self::of_grpc_method(&path),
            None => Self::Paid,
        }
    }

    /// Google's guide for APIs reserves these verbs for the methods that only look or tidy up.
    fn of_grpc_method(path: &str) -> Self {
        let method = path.rsplit('/').next().unwrap_or_default();
        let starts_with_any = |verbs: &[&str]| verbs.iter().any(|verb| method.starts_with(verb));
        if method.contains("Bidi") || method == "StartDeferredCompletion" {
            Self::Conversation
        } else if method.ends_with("Job") && method.starts_with("Create") {
            Self::Unmetered
        } else if starts_with_any(&["Get", "List", "Delete", "Cancel", "Wait", "Tokenize"])
            && !method.contains("Completion")
        {
            Self::Free
        } else {
            Self::Paid
        }
    }
}

impl PathList {
    fn matches(&self, provider: Option<&Provider>, path: &str) -> bool {
        let is_for_provider = self.providers.is_empty()
            || provider.is_some_and(|provider| self.providers.contains(&&*provider.name));
        let mut patterns = self.patterns.iter();
        is_for_provider && patterns.any(|pattern| matches_end_of_path(pattern, path))
    }
}
