//! From copies of calls to spans: parse, place in a turn, decide, redact.
//!
//! Everything below this file is pure. It takes the time as an argument and hands its output to a
//! [`Sink`]; only [`run`] reads the clock and waits.

mod caller;
mod documents;
mod history;
mod links;
mod meter;
mod queue;
mod rules;
mod seen;
mod signs;
mod sink;
#[cfg(test)]
mod tests;
mod tools;
mod tracer;
mod turn;
mod turns;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use tracekeep_genai::RequestHead;
use tracekeep_policy::Call;
use tracekeep_protocol::ingest::NamespaceKey;

pub(crate) use self::queue::{Began, Ended, Event, Overheard, Queue, Received, Ticket};
pub(crate) use self::sink::{KeptText, Scanned, Sink};
pub(crate) use self::tracer::Settings;
use self::tracer::Tracer;
use crate::export::Outbox;
use crate::metrics::Metrics;

/// Waking this thread for each event would cost the relay a system call, so events gather this long.
const GATHER: Duration = Duration::from_millis(4);
/// How often output goes to the spool, and so the most that a kill can lose of finished calls.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

const KEY_WAIT: Duration = Duration::from_secs(5);

/// Blocks until the relay has gone and every turn is decided and spooled. Returns how many calls it saw.
pub(crate) fn run(
    events: &Receiver<Event>,
    keys: &Receiver<NamespaceKey>,
    settings: Settings,
    outbox: Outbox,
    metrics: &Arc<Metrics>,
) -> u64 {
    tracekeep_genai::load_prices();
    // Calls wait in the queue meanwhile. A pseudonym under the sidecar's own key matches no other pod's.
    let fetched = (settings.key.version == 0).then(|| keys.recv_timeout(KEY_WAIT).ok()).flatten();
    let settings = Settings { key: fetched.unwrap_or(settings.key), ..settings };
    let mut tracer = Tracer::new(settings, outbox, metrics.clone());
    let (mut flushed, mut calls) = (Instant::now(), 0);
    loop {
        match events.recv_timeout(FLUSH_INTERVAL.saturating_sub(flushed.elapsed())) {
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
            Ok(first) => {
                std::thread::sleep(GATHER);
                let due = flushed + FLUSH_INTERVAL;
                for event in std::iter::once(first).chain(events.try_iter()) {
                    calls += u64::from(matches!(event, Event::Began(..) | Event::Received(..)));
                    if catch_unwind(AssertUnwindSafe(|| tracer.handle(event))).is_err() {
                        metrics.dropped("call", "panicked");
                    }
                    if Instant::now() >= due {
                        break;
                    }
                }
            }
        }
        if flushed.elapsed() >= FLUSH_INTERVAL {
            keys.try_iter().for_each(|key| tracer.use_key(key));
            tracer.tick(SystemTime::now());
            tracer.sink().flush();
            flushed = Instant::now();
        }
    }
    tracer.finish().close();
    calls
}

fn random_id<const N: usize>() -> [u8; N] {
    let mut id = [0; N];
    fastrand::fill(&mut id);
    id
}

/// What routes can see of a request before its body is read.
pub(crate) fn http_call<'a>(head: &'a RequestHead, resolved_path: &'a str) -> Call<'a> {
    Call {
        server: Some((&head.host, head.port)),
        method: Some(head.method.as_str()),
        path: Some(resolved_path),
        headers: Some(&head.headers),
        ..Call::default()
    }
}
