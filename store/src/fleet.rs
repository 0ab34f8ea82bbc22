//! What operators tell the store: how workloads stand, and who changed which policy.

mod difference;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::coverage::{Change, Listing, News, Spell};

use self::difference::difference;
use crate::audit;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::state::records::{self, Record};

pub(crate) const POLICY_CHANGED: &str = "policy_changed";
/// The actor of a change that the webhook did not see.
const UNKNOWN: &str = "(unknown)";
/// A listing may be this much older than what another replica has already reported.
const LISTING_LAG_SECONDS: i64 = 60;

/// The latest change of one object. That of a deleted one stays, so that a late report cannot bring it back.
#[derive(Serialize, Deserialize)]
struct Latest {
    cluster: String,
    change: Change,
}

impl Record for Latest {
    const KIND: &'static str = "policy";

    fn id(&self) -> String {
        format!("{}/{}", self.cluster, self.change.uid)
    }
}

impl Latest {
    fn is_outdated_by(&self, next: &Change) -> bool {
        self.change.spec.is_some() && (next.spec.is_none() || next.generation > self.change.generation)
    }
}

#[derive(clickhouse::Row, Serialize)]
struct CoverageRow {
    cluster: String,
    namespace: String,
    workload: String,
    state: &'static str,
    cause: String,
    capture: String,
    pods: u32,
    since: u32,
    until: u32,
}

impl Backend {
    pub(crate) async fn take_news(&self, cluster: &str, News { spells, changes, listings }: News) -> Result<()> {
        let row = |Spell { namespace, workload, state, cause, capture, pods, since, until }| {
            let (cluster, since, until) = (cluster.to_owned(), since as u32, until as u32);
            CoverageRow { cluster, namespace, workload, state: state.name(), cause, capture, pods, since, until }
        };
        let rows: Vec<_> = spells.into_iter().map(row).collect();
        self.database.insert("coverage_rows", &rows, |row| &row.namespace).await?;
        for change in changes {
            self.record_change(Latest { cluster: cluster.to_owned(), change }).await?;
        }
        for Listing { kind, at, uids } in listings {
            let is_gone = |Latest { cluster: own, change }: &Latest| {
                own == cluster
                    && change.kind == kind
                    && change.at + LISTING_LAG_SECONDS < at
                    && !uids.contains(&change.uid)
            };
            for Latest { cluster, change } in records::all::<Latest>(&self.state).await?.into_iter().filter(is_gone) {
                self.record_change(Latest { cluster, change: Change { spec: None, by: None, at, ..change } }).await?;
            }
        }
        Ok(())
    }

    async fn record_change(&self, next: Latest) -> Result<()> {
        let is_news = |before: &Option<Latest>| before.as_ref().is_none_or(|it| it.is_outdated_by(&next.change));
        // Nearly all that a starting operator reports is known, and need not wait for the log's lock.
        if !is_news(&records::get(&self.state, &next.id()).await?) {
            return Ok(());
        }
        let mut log = audit::begin(&self.state).await?;
        let before = records::get::<Latest>(log.db(), &next.id()).await?;
        if !is_news(&before) {
            return Ok(());
        }
        if !records::insert(log.db(), &next).await? {
            records::update(log.db(), &next).await?;
        }
        let Change { kind, namespace, name, generation, spec, by, at, .. } = next.change;
        let deed = if spec.is_none() {
            "deleted"
        } else if generation == 1 {
            "created"
        } else {
            "edited"
        };
        let scope = Scope {
            clusters: vec![next.cluster],
            namespaces: Vec::from_iter(Some(namespace).filter(|it| !it.is_empty())),
        };
        let before = before.and_then(|it| it.change.spec);
        let difference = difference(&before.unwrap_or_default(), &spec.unwrap_or_default());
        let detail = json!({
            "scope": scope, "kind": kind, "name": name, "deed": deed, "generation": generation, "at": at, "difference": difference,
        });
        log.commit(by.as_deref().unwrap_or(UNKNOWN), POLICY_CHANGED, &detail).await
    }

    /// The effective policies with these hashes, from namespaces in the scope.
    pub(crate) async fn rules(&self, hashes: &[&str], scope: &Scope) -> Result<Vec<(String, Value)>> {
        const RULES: &str = "SELECT cluster, namespace, hash, any(rules) FROM rule_rows WHERE hash IN ? GROUP BY ALL";
        let rows = self.database.fetch::<(String, String, String, String)>(|db| db.query(RULES).bind(hashes)).await?;
        let visible = rows.into_iter().filter(|(cluster, namespace, ..)| scope.contains(cluster, namespace));
        visible.map(|(.., hash, json)| Ok((hash, serde_json::from_str(&json).map_err(Error::from)?))).collect()
    }
}
