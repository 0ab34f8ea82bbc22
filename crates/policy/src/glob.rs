//! The patterns of a route. Each kind refuses what could never match, since a route that matches
//! nothing fails in silence.

use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 512;
/// Clients put one of these between a server's name and that of its tool.
const PREFIX_MARKS: [&str; 4] = ["__", ".", "/", ":"];
/// A name that begins with one of these is that of another tool, which only asks about the first.
const OTHER_VERBS: [&str; 7] = [
    "can", "check", "estimate", "is", "preview", "should", "validate",
];
/// One client puts this and the server's name after the tool's.
const SUFFIX_MARK: &str = "_mcp_";
const MAX_PREFIXES: usize = 8;

#[derive(Clone, Debug)]
struct Glob {
    pattern: Arc<str>,
    kind: GlobKind,
}

/// Most patterns have at most one star. An automaton for each would take tens of kilobytes.
#[derive(Clone, Debug)]
enum GlobKind {
    Exact,
    /// The pattern has one star, with this many bytes before it and after it.
    Star {
        before: usize,
        after: usize,
        crosses_slashes: bool,
    },
    Other(Arc<GlobMatcher>),
}

/// What a glob is matched against, which decides whether a single star crosses slashes.
#[derive(Clone, Copy, PartialEq)]
enum GlobTarget {
    Path,
    Name,
}

/// Refuses a pattern that was probably not meant as one glob.
fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.is_empty() || pattern.len() > MAX_LENGTH {
        return Err(format!(
            "a pattern has 1 to {MAX_LENGTH} characters; write * to match everything"
        ));
    }
    if pattern.starts_with('^') || pattern.ends_with('$') || pattern.contains(['|', '\\']) {
        return Err(format!(
            "`{pattern}` looks like a regular expression; write a glob, with * and {{a,b}}"
        ));
    }
    if pattern.contains(char::is_whitespace)
        || (pattern.contains([',', ';']) && !pattern.contains('{'))
    {
        return Err(format!(
            "`{pattern}` looks like several patterns; write each as its own list item"
        ));
    }
    Ok(())
}

impl Glob {
    fn new(pattern: &str, target: GlobTarget) -> Result<Self, String> {
        check_pattern(pattern)?;
        let is_path = target == GlobTarget::Path;
        let parsed = GlobBuilder::new(pattern)
            .case_insensitive(true)
            .literal_separator(is_path)
            .build();
        let parsed = parsed.map_err(|error| {
            let cause = error.kind();
            format!("`{pattern}` is not a glob: {cause}; use * for any text, [a-z] for a range, {{a,b}} for either")
        })?;

        let is_literal = |text: &str| !text.contains(['*', '?', '[', '{']);
        let kind = match pattern.split_once('*') {
            None if is_literal(pattern) => GlobKind::Exact,
            // The pattern is a folder and all below it, such as `/v1/**`.
            Some((start, "*")) if is_literal(start) && start.len() > 1 && start.ends_with('/') => {
                GlobKind::Star {
                    before: start.len(),
                    after: 0,
                    crosses_slashes: true,
                }
            }
            Some((start, end)) if is_literal(start) && is_literal(end) => GlobKind::Star {
                before: start.len(),
                after: end.len(),
                crosses_slashes: !is_path,
            },
            _ => GlobKind::Other(parsed.compile_matcher().into()),
        };
        Ok(Self {
            pattern: pattern.into(),
            kind,
        })
    }

    fn is_match(&self, text: &str) -> bool {
        let pattern = self.pattern.as_bytes();
        let bytes = text.as_bytes();
        match self.kind {
            GlobKind::Exact => pattern.eq_ignore_ascii_case(bytes),
            GlobKind::Star {
                before,
                after,
                crosses_slashes,
            } => {
                if bytes.len() < before + after {
                    return false;
                }
                let (start, rest) = bytes.split_at(before);
                let (starred, end) = rest.split_at(rest.len() - after);
                start.eq_ignore_ascii_case(&pattern[..before])
                    && end.eq_ignore_ascii_case(&pattern[pattern.len() - after..])
                    && (crosses_slashes || !starred.contains(&b'/'))
            }
            GlobKind::Other(ref automaton) => automaton.is_match(text),
        }
    }

    fn pattern(&self) -> &str {
        &self.pattern
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.pattern() == other.pattern()
    }
}

macro_rules! glob_kinds {
    ($($kind:ident: $pattern:literal),*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String", into = "String")]
        #[schemars(extend("pattern" = $pattern))]
        pub struct $kind(Glob);

        impl From<$kind> for String {
            fn from(glob: $kind) -> String {
                glob.0.pattern().to_owned()
            }
        }
    )*};
}

// The patterns are for checks that have only the CRD. They catch the common mistakes, and never
// refuse a glob that is valid.
glob_kinds!(
    HostGlob: r"^\s*[^\s|\\^./][^\s|\\/]{0,511}\s*$",
    PathGlob: r"^\s*(/|\*\*)[^\s|\\]{0,511}\s*$",
    NameGlob: r"^\s*[^\s|\\^][^\s|\\]{0,511}\s*$"
);

impl TryFrom<String> for HostGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let after_scheme = pattern.rsplit("://").next().unwrap_or_default();
        let host = after_scheme.split('/').next().unwrap_or_default();
        if host != pattern {
            return Err(format!(
                "`{pattern}` is more than a host; write `{host}`, and put any path under `paths`"
            ));
        }
        if pattern.starts_with('.') {
            let domain = pattern.trim_start_matches(['.', '*', '\\']);
            return Err(format!(
                "no host starts with a dot; write `*.{domain}` for its subdomains"
            ));
        }
        Glob::new(pattern.trim_end_matches('.'), GlobTarget::Name).map(Self)
    }
}

impl HostGlob {
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.0.is_match(host)
            || (self.0.pattern().contains(':') && self.0.is_match(&format!("{host}:{port}")))
    }

    /// Returns whether the glob is a lone `*`.
    pub fn is_any(&self) -> bool {
        self.0.pattern().bytes().all(|byte| byte == b'*')
    }

    /// Returns the one host that the glob names, without its port, or `None` if it is a pattern.
    pub fn literal_host(&self) -> Option<&str> {
        let (host, _) = self.split_port();
        (!host.contains(['*', '?', '[', '{'])).then_some(host)
    }

    /// Returns the one port that the glob names, if it does.
    pub fn literal_port(&self) -> Option<u16> {
        let (_, port) = self.split_port();
        port?.parse().ok()
    }

    /// A pattern with several colons is an IPv6 address.
    fn split_port(&self) -> (&str, Option<&str>) {
        let pattern = self.0.pattern();
        match pattern.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (pattern, None),
        }
    }
}

impl TryFrom<String> for PathGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let glob = Glob::new(&pattern, GlobTarget::Path)?;
        if !pattern.starts_with('/') && !pattern.starts_with("**") {
            let path = match pattern.split_once("://") {
                Some((_, url)) => url.split_once('/').map_or("", |(_, path)| path),
                None => &pattern,
            };
            let path = if path == "*" { "**" } else { path };
            return Err(format!("a path starts with a slash; write `/{path}`"));
        }
        if pattern
            .split('/')
            .any(|segment| segment.contains("**") && segment != "**")
        {
            return Err(format!(
                "in `{pattern}`, ** must be a whole segment; write /** for any depth, or * within one"
            ));
        }
        if pattern.contains('?') && pattern.contains('=') {
            return Err(format!(
                "`{pattern}` has a query, which routes do not see; remove it"
            ));
        }
        Ok(Self(glob))
    }
}

impl PathGlob {
    /// A trailing slash makes no difference, so `/v1/**` covers `/v1` too.
    pub fn matches(&self, path: &str) -> bool {
        let bare = path.trim_end_matches('/');
        self.0.is_match(bare) || self.0.is_match(&format!("{bare}/"))
    }
}

impl TryFrom<String> for NameGlob {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Glob::new(&pattern, GlobTarget::Name).map(Self)
    }
}

impl NameGlob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    /// Matches a tool by its whole name, or by what follows the prefix that a client has put in
    /// front, as in `mcp__shop__issue_refund`, `shop.issue_refund` or `Shop-issue_refund`.
    pub(crate) fn matches_tool(&self, name: &str) -> bool {
        let after_mark = |mark: &'static str| {
            name.match_indices(mark)
                .map(move |(at, _)| &name[at + mark.len()..])
        };
        let mut unprefixed = PREFIX_MARKS
            .into_iter()
            .flat_map(after_mark)
            .take(MAX_PREFIXES);
        self.matches(name)
            || unprefixed.any(|rest| self.matches(rest))
            || self.ends_name(name)
            || name
                .split_once(SUFFIX_MARK)
                .is_some_and(|(tool, _)| self.is_exactly(tool))
    }

    /// A single `_` or `-` also joins the words of one name, so `refund` is not `cancel_refund`. It
    /// counts only before a whole name of several words, or after a prefix that shows itself as one.
    fn ends_name(&self, name: &str) -> bool {
        let tool = self.0.pattern();
        let start = name.len().saturating_sub(tool.len());
        let Some((prefix, end)) = name.split_at_checked(start) else {
            return false;
        };
        let is_plainly_prefix = prefix.starts_with("mcp")
            || (prefix.starts_with(char::is_uppercase) && prefix.ends_with('-'));
        let is_other_verb = OTHER_VERBS.contains(&prefix.trim_end_matches(['_', '-']));
        end.eq_ignore_ascii_case(tool)
            && !is_other_verb
            && prefix.ends_with(['_', '-'])
            && (tool.contains(['_', '-']) || is_plainly_prefix)
    }

    pub(crate) fn is_exactly(&self, name: &str) -> bool {
        self.0.pattern().eq_ignore_ascii_case(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_matches_under_a_clients_prefix_but_not_as_the_end_of_another_name() {
        for (pattern, name, is_match) in [
            ("issue_refund", "mcp__shop__issue_refund", true),
            ("issue_refund", "shop_issue_refund", true),
            ("issue_*", "shop.issue_refund", true),
            ("refund", "Shop-refund", true),
            ("refund", "mcp_shop_refund", true),
            ("refund", "refund_mcp_shop", true),
            ("refund", "cancel_refund", false),
            ("issue_refund", "can_issue_refund", false),
            ("issue_refund", "reissue_refund", false),
            ("transfer_*", "get_transfer_status", false),
        ] {
            let glob = NameGlob::try_from(pattern.to_owned()).unwrap();
            assert_eq!(glob.matches_tool(name), is_match, "{pattern} and {name}");
        }
    }

    #[test]
    fn the_short_cuts_agree_with_the_automaton() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |of: &[&str]| {
            (0..random.usize(..5))
                .map(|_| *random.choice(of).unwrap())
                .collect::<String>()
        };
        for round in 0..600 {
            let pattern = word(&["a", "B", "/", "*", "/**", "é"]);
            let is_path = round % 2 == 0;
            let target = if is_path {
                GlobTarget::Path
            } else {
                GlobTarget::Name
            };
            let Ok(glob) = Glob::new(&pattern, target) else {
                continue;
            };
            let full = GlobBuilder::new(&pattern)
                .case_insensitive(true)
                .literal_separator(is_path)
                .build()
                .unwrap()
                .compile_matcher();
            for text in std::iter::repeat_with(|| word(&["A", "b", "/", "é"])).take(60) {
                assert_eq!(
                    glob.is_match(&text),
                    full.is_match(&text),
                    "{pattern} on {text}"
                );
            }
        }
    }
}
