//! Arguments that several commands share.

use std::io::{Write, stdout};

use anyhow::Result;
use serde::Serialize;
use tracekeep_protocol::access::{Scope, is_name};
use tracekeep_protocol::govern::Subject;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct ScopeArgs {
    /// Only in these clusters [default: all that your token has]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    cluster: Vec<String>,
    /// Only in these namespaces [default: all that your token has]
    #[arg(long, short, value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    namespace: Vec<String>,
}

#[derive(clap::Args)]
#[group(id = "subject", multiple = false)]
pub(crate) struct SubjectArgs {
    /// The user, by the id that the agent gave, or by a pseudonym
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// The conversation, by the id that the agent gave, or by its session_id
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
}

impl Output {
    pub(crate) fn print(self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? + "\n" } else { for_people() };
        Ok(stdout().write_all(text.as_bytes())?)
    }
}

impl From<ScopeArgs> for Scope {
    fn from(ScopeArgs { cluster, namespace }: ScopeArgs) -> Self {
        Self { clusters: cluster, namespaces: namespace }
    }
}

impl SubjectArgs {
    pub(crate) fn given(self) -> Option<Subject> {
        self.user.map(Subject::User).or(self.conversation.map(Subject::Conversation))
    }
}

pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    is_name(text.trim()).then(|| text.trim().to_owned()).ok_or("use up to 128 letters, digits and - _ . @")
}

pub(crate) fn hexadecimal(id: &str) -> Result<String, &'static str> {
    let digits = id.trim().replace('-', "").to_ascii_lowercase();
    let valid = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid.then_some(digits).ok_or("an id is hexadecimal")
}

/// One of `all` by its name, in any letter case.
pub(crate) fn one_of<T: Copy>(all: &[T], name: fn(T) -> &'static str, word: &str) -> Result<T, String> {
    let found = all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(&word.trim().replace('-', "_")));
    found.ok_or_else(|| format!("choose from {}", all.iter().copied().map(name).collect::<Vec<_>>().join(", ")))
}
