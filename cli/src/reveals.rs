//! `tracekeep reveal`.

use anyhow::Result;
use tracekeep_protocol::govern::{NewReveal, REVEALS_PATH, Reveal, Revealed};
use tracekeep_protocol::seal::Exchange;

use crate::client::Store;
use crate::options::{Output, hexadecimal};
use crate::render::{inert, listing, minute};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Ask to see a trace's original text
    Request {
        /// The trace's id, or its first digits
        #[arg(value_parser = hexadecimal)]
        trace: String,
        /// Why; it goes into the audit log
        #[arg(long)]
        reason: String,
    },
    /// Approve another person's request, for a day
    Approve {
        #[arg(value_parser = hexadecimal)]
        request: String,
    },
    /// Print the text of your approved request
    Show {
        #[arg(value_parser = hexadecimal)]
        request: String,
    },
    /// List the requests
    List,
}

pub(crate) async fn run(command: Command, store: &Store, output: Output) -> Result<()> {
    match command {
        Command::Request { trace, reason } => {
            let asked: Reveal = store.post(REVEALS_PATH, &NewReveal { trace_id: trace, reason }).await?;
            let next = format!("A second person can approve it within a day: tracekeep reveal approve {}\n", asked.id);
            output.print(&asked, || table([&asked]) + &next)
        }
        Command::Approve { request } => {
            let approved: Reveal = store.post(&format!("{REVEALS_PATH}/{request}/approval"), &()).await?;
            output.print(&approved, || table([&approved]))
        }
        Command::Show { request } => {
            let spans: Vec<Revealed> = store.post(&format!("{REVEALS_PATH}/{request}/text"), &()).await?;
            output.print(&spans, || spans.iter().map(original).collect())
        }
        Command::List => {
            let all: Vec<Reveal> = store.get(REVEALS_PATH, &()).await?;
            output.print(&all, || table(&all))
        }
    }
}

fn table<'a>(reveals: impl IntoIterator<Item = &'a Reveal>) -> String {
    let row = |it: &Reveal| {
        let Reveal { id, trace_id, reason, requester, requested_at, approver, open_until, .. } = it.clone();
        let until = open_until.map(minute).unwrap_or_default();
        [id, trace_id, minute(requested_at), requester, approver.unwrap_or_default(), until, reason]
    };
    let header = ["REQUEST", "TRACE", "ASKED", "BY", "APPROVER", "OPEN UNTIL", "REASON"];
    listing("requests", header, reveals.into_iter().map(row))
}

fn original(Revealed { span_id, original }: &Revealed) -> String {
    let wire = original.exchange.iter().map(|Exchange { method, url, request, status, response, .. }| {
        format!("{method} {url}\n{request}\n{}\n{response}", status.map_or("no reply".into(), |code| code.to_string()))
    });
    let documents = original.documents.iter().flat_map(|(name, all)| all.iter().map(move |it| format!("{name}: {it}")));
    let text = wire.chain(documents).collect::<Vec<_>>().join("\n");
    format!("Span {span_id}\n{}", text.lines().map(|line| format!("  {}\n", inert(line))).collect::<String>())
}
