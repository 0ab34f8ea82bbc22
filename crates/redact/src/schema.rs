//! Rules that a policy adds to the built-in detectors, compiled.

use std::cmp::Reverse;
use std::ops::Range;

use regex::{Regex, RegexBuilder};

use crate::fold::Folded;
use crate::keys::{self, Key};
use crate::{Action, Detector};

/// Room for some tens of thousands of words.
const MAX_COMPILED_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Schema {
    pub rules: Vec<Rule>,
    pub allowed: Allowed,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub matcher: Matcher,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Matcher {
    Detector(Detector),
    /// Where it has a group named `value`, only that is replaced.
    Pattern(Regex),
    /// In JSON, and before `:` or `=` in text.
    Keys(Vec<Key>),
    /// In JSON, at any depth and through any lists. `None` is any key.
    Paths(Vec<Vec<Option<Key>>>),
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("{}", .0.to_string().rsplit("error: ").next().unwrap_or_default())]
    Pattern(#[from] regex::Error),
    #[error("it matches the empty text; make some part of it required")]
    MatchesNothing,
    #[error("`{0}` is no key; write it with letters or digits, and put nested keys in `paths`")]
    Key(String),
    #[error("`{0}` is no path; write keys with dots between them, such as customer.name or items[*].note")]
    Path(String),
}

impl Matcher {
    pub fn pattern(pattern: &str) -> Result<Self, RuleError> {
        let regex = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build()?;
        if regex.is_match("") { Err(RuleError::MatchesNothing) } else { Ok(Self::Pattern(regex)) }
    }

    /// Whole words in any letter case. Only an ASCII letter or digit makes a word part of another,
    /// since Chinese has no spaces.
    pub fn words(words: &[String]) -> Result<Self, RuleError> {
        let edge = |c: Option<char>| if c.is_some_and(|c| c.is_ascii_alphanumeric()) { r"(?-u:\b)" } else { "" };
        let choice = |word: &&String| {
            let word = Folded::new(word).text;
            let spelled: Vec<_> = word.split_whitespace().map(regex::escape).collect();
            [edge(word.chars().next()), &spelled.join(r"\s+"), edge(word.chars().last())].concat()
        };
        let mut words: Vec<_> = words.iter().collect();
        words.sort_by_key(|word| Reverse(word.len()));
        Self::pattern(&format!("(?i){}", words.iter().map(choice).collect::<Vec<_>>().join("|")))
    }

    pub fn keys(keys: &[String]) -> Result<Self, RuleError> {
        let key = |key: &String| Key::new(key).ok_or_else(|| RuleError::Key(key.clone()));
        keys.iter().map(key).collect::<Result<_, _>>().map(Self::Keys)
    }

    pub fn paths(paths: &[String]) -> Result<Self, RuleError> {
        let path = |written: &String| {
            let plain = written.replace("[*]", "").replace("[]", "");
            let steps = plain.trim_start_matches(['$', '.']).split('.');
            let steps = steps.map(|step| if step == "*" { Some(None) } else { Key::new(step).map(Some) });
            steps.collect::<Option<_>>().ok_or_else(|| RuleError::Path(written.clone()))
        };
        paths.iter().map(path).collect::<Result<_, _>>().map(Self::Paths)
    }

    /// A detector's hits are found apart, once for all rules.
    pub(crate) fn find(&self, folded: &Folded<'_>) -> Vec<Range<usize>> {
        match self {
            Self::Pattern(regex) => {
                let found = regex.captures_iter(&folded.text);
                found.map(|groups| groups.name("value").unwrap_or(groups.get_match()).range()).collect()
            }
            Self::Keys(listed) => keys::values(folded, |key, _| listed.iter().any(|listed| listed.is(key))),
            Self::Detector(_) | Self::Paths(_) => Vec::new(),
        }
    }

    /// Whether it takes the whole JSON value that these keys lead to.
    pub(crate) fn takes(&self, path: &[String]) -> bool {
        let ends_with = |steps: &Vec<Option<Key>>| {
            let mut pairs = steps.iter().rev().zip(path.iter().rev());
            steps.len() <= path.len() && pairs.all(|(step, key)| step.as_ref().is_none_or(|step| step.is(key)))
        };
        match (self, path.last()) {
            (Self::Detector(Detector::Credential), Some(key)) => keys::is_credential(key),
            (Self::Keys(listed), Some(key)) => listed.iter().any(|listed| listed.is(key)),
            (Self::Paths(paths), _) => paths.iter().any(ends_with),
            _ => false,
        }
    }
}

/// The values that a schema's own rules leave alone.
#[derive(Clone, Debug)]
pub struct Allowed(Option<Regex>);

impl Allowed {
    /// Whole values in any letter case, in which `*` stands for any text.
    pub fn new(values: &[String]) -> Result<Self, RuleError> {
        let choice = |value: &String| value.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
        let choices: Vec<_> = values.iter().map(choice).collect();
        Ok(Self((!choices.is_empty()).then(|| Regex::new(&format!("(?i)^(?:{})$", choices.join("|")))).transpose()?))
    }

    pub(crate) fn has(&self, value: &str) -> bool {
        self.0.as_ref().is_some_and(|regex| regex.is_match(value))
    }
}
