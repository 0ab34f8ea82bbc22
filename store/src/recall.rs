//! Finds the sidecars that hold part of a trace which has become worth keeping, and tells them.
//!
//! Causes and facts arrive in either order and at any replica, so each replica looks in the database
//! for pairs of which one half is new, and tells the sidecars that listen to it.

mod mail;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clickhouse::Row;
use serde::Deserialize;
use tokio::sync::Notify;
use tracekeep_protocol::control::line;
use tracekeep_protocol::recall::{Cause, Recall};
use tracekeep_service::Causes;

pub(crate) use self::mail::Holder;
use self::mail::Mail;
use crate::database::Database;
use crate::ingest::IDS_PER_QUERY;

const SHORTEST_PAUSE: Duration = Duration::from_millis(300);
/// What another replica wrote is found at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A row can be stamped this long before it is visible.
const OVERLAP: Duration = Duration::from_secs(10);
/// How far back a store that has just started looks.
const CATCH_UP: Duration = Duration::from_secs(3600);

const CAUSES: &str = "
    SELECT DISTINCT subject, run, cause FROM cause_rows
    WHERE received_at > now() - toIntervalSecond(?) OR subject IN (
        SELECT arrayJoin([trace_id, response_id]) FROM span_rows
        WHERE start_time > now() - INTERVAL 1 DAY AND received_at > now() - toIntervalSecond(?))";

const HOLDERS: &str = "
    SELECT DISTINCT cluster, namespace, pod, run, trace_id, response_id FROM span_rows
    WHERE start_time > now() - INTERVAL 1 DAY AND (trace_id IN ? OR response_id IN ?)";

#[derive(Default)]
pub(crate) struct Recalls {
    pub(crate) mail: Mail,
    /// Something has been written through this replica.
    pub(crate) news: Notify,
}

#[derive(Row, Deserialize)]
struct Holding {
    cluster: String,
    namespace: String,
    pod: String,
    run: u64,
    trace_id: String,
    response_id: String,
}

impl Recalls {
    pub(crate) async fn run(self: Arc<Self>, database: Arc<Database>) -> Result<()> {
        let mut matched = None::<Instant>;
        loop {
            _ = tokio::time::timeout(LONGEST_PAUSE, self.news.notified()).await;
            if !self.mail.has_listeners() {
                continue;
            }
            let started = Instant::now();
            let lately = matched.map_or(CATCH_UP, |matched| CATCH_UP.min(matched.elapsed() + OVERLAP));
            match self.match_up(&database, lately.as_secs()).await {
                Ok(()) => matched = Some(started),
                Err(error) => tracing::warn!("cannot look for text to call in: {}", Causes(&error)),
            }
            // A slow database gets at least half of its time for other work.
            tokio::time::sleep(SHORTEST_PAUSE.max(started.elapsed())).await;
        }
    }

    async fn match_up(&self, database: &Database, lately: u64) -> clickhouse::error::Result<()> {
        let mut causes = HashMap::<String, Vec<(u64, Cause)>>::new();
        let found = database.store.query(CAUSES).bind(lately).bind(lately).fetch_all::<(String, u64, String)>();
        for (subject, run, cause) in found.await? {
            causes.entry(subject).or_default().extend(serde_json::from_str(&cause).map(|cause| (run, cause)));
        }
        // A response's id can be several times as long as a trace's, and each is in the query twice.
        for subjects in Vec::from_iter(causes.keys()).chunks(IDS_PER_QUERY / 10) {
            for holding in database.store.query(HOLDERS).bind(subjects).bind(subjects).fetch_all::<Holding>().await? {
                let Holding { cluster, namespace, pod, run, trace_id, response_id } = holding;
                let holder = Holder { cluster, namespace, pod, run };
                let about = [&trace_id, &response_id].into_iter().filter_map(|subject| causes.get(subject)).flatten();
                for (_, cause) in about.filter(|(from, _)| *from != run) {
                    self.mail.post(&holder, line(&Recall { trace_id: trace_id.clone(), cause: cause.clone() }));
                }
            }
        }
        Ok(())
    }
}
