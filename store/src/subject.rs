//! Finds the rows that belong to a person or a conversation, for an erasure or a hold.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::govern::Subject;
use tracekeep_redact::Redactor;

use crate::backend::Backend;
use crate::error::{Error, Result, require};

const MAX_ID_BYTES: usize = 4096;

/// A cluster, a namespace, and an id as it is recorded there.
pub(crate) type Key = (String, String, String);

/// A subject by the ids under which it is recorded, which do not name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) scope: Scope,
    /// Unix microseconds. What begins later is new data.
    pub(crate) until: i64,
    pub(crate) users: BTreeSet<Key>,
    /// Of a user, these reach only the turns that name nobody, since others may share a conversation.
    pub(crate) conversations: BTreeSet<Key>,
}

#[derive(Clone, clickhouse::Row, Deserialize)]
pub(crate) struct Owned {
    pub(crate) cluster: String,
    pub(crate) namespace: String,
    pub(crate) trace_id: String,
    pub(crate) span_id: String,
    pub(crate) user_key: String,
    pub(crate) conversation_id: String,
}

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) rows: Vec<Owned>,
    /// Other people's turns in the user's conversations.
    pub(crate) others_turns: usize,
}

impl Owned {
    fn key(&self, id: &str) -> Key {
        (self.cluster.clone(), self.namespace.clone(), id.to_owned())
    }
}

impl Target {
    pub(crate) fn is_user(&self) -> bool {
        !self.users.is_empty()
    }
}

impl Backend {
    pub(crate) async fn target(&self, subject: &Subject, scope: Scope, until: i64) -> Result<Target> {
        let id = subject.id();
        require((1..=MAX_ID_BYTES).contains(&id.trim().len()), || {
            Error::Invalid(format!("give the {}'s id", subject.kind()))
        })?;
        // Stored ids are also accepted, since those are what a query shows. One that is personal data is never stored.
        let is_recordable = Redactor::default().find(id).is_empty()
            && (matches!(subject, Subject::Conversation(_)) || id.starts_with("k1-") || id.starts_with("k0-"));
        let mut keys = BTreeSet::new();
        for (cluster, namespace) in self.places_in(&scope).await? {
            let spellings = [id, id.trim(), &id.trim().to_lowercase()]
                .map(|id| self.master.pseudonyms(&namespace).pseudonym(id.as_bytes()));
            let exact = if id.contains('@') { &spellings[..] } else { &spellings[..2] };
            let ids = exact.iter().cloned().chain(is_recordable.then(|| id.trim().to_owned()));
            keys.extend(ids.map(|id| (cluster.clone(), namespace.clone(), id)));
        }
        let (users, conversations) =
            if matches!(subject, Subject::User(_)) { (keys, BTreeSet::new()) } else { (BTreeSet::new(), keys) };
        Ok(Target { scope, until, users, conversations })
    }

    /// Whole turns, in every pod of the scope. A user's conversations are added to the target as they are found.
    pub(crate) async fn find(&self, target: &mut Target) -> Result<Found> {
        let named = self.owned_by("user_key", &target.users, target.until).await?;
        target.conversations.extend(
            named.iter().filter(|row| !row.conversation_id.is_empty()).map(|row| row.key(&row.conversation_id)),
        );
        let in_conversations = self.owned_by("conversation_id", &target.conversations, target.until).await?;
        let traces: BTreeSet<_> = named.iter().chain(&in_conversations).map(|row| &row.trace_id).collect();
        if traces.is_empty() {
            return Ok(Found::default());
        }
        let whole = |db: &clickhouse::Client| {
            db.query("SELECT DISTINCT ?fields FROM owned_rows WHERE trace_id IN ?").bind(Vec::from_iter(&traces))
        };
        let mut rows = self.database.fetch::<Owned>(whole).await?;
        rows.retain(|row| target.scope.contains(&row.cluster, &row.namespace));

        // A sub-agent elsewhere may know the user by another id, so only a namespace that names the user can name another.
        let own_places: HashSet<_> = named.iter().map(|row| (&row.cluster, &row.namespace)).collect();
        let is_anothers = |row: &Owned| {
            !row.user_key.is_empty()
                && own_places.contains(&(&row.cluster, &row.namespace))
                && !target.users.contains(&row.key(&row.user_key))
        };
        let own_traces: HashSet<_> = named.iter().map(|row| &row.trace_id).collect();
        let names_another =
            |row: &&Owned| target.is_user() && !row.user_key.is_empty() && !own_traces.contains(&row.trace_id);
        let others_traces: HashSet<_> = rows.iter().filter(names_another).map(|row| row.trace_id.clone()).collect();
        rows.retain(|row| !others_traces.contains(&row.trace_id) && !is_anothers(row));
        Ok(Found { rows, others_turns: others_traces.len() })
    }

    async fn owned_by(&self, column: &str, keys: &BTreeSet<Key>, until: i64) -> Result<Vec<Owned>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT DISTINCT ?fields FROM owned_rows WHERE {column} IN ? AND toUnixTimestamp64Micro(start_time) <= ?"
        );
        let ids: Vec<_> = keys.iter().map(|(.., id)| id).collect();
        let mut rows = self.database.fetch::<Owned>(|db| db.query(&sql).bind(&ids).bind(until)).await?;
        rows.retain(|row| {
            keys.contains(&row.key(if column == "user_key" { &row.user_key } else { &row.conversation_id }))
        });
        Ok(rows)
    }
}
