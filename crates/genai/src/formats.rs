//! One module for each wire format. To add one, write its module and list it in [`FORMATS`].

mod anthropic;
mod http_tool;
mod openai_chat;

pub use http_tool::HTTP_TOOL;
pub(crate) use http_tool::opaque;

use crate::json::Json;
use crate::{Operation, Provider, Reply, Request, RequestHead, Unreadable};

const FORMATS: &[&Format] = &[&openai_chat::FORMAT, &anthropic::FORMAT];

/// How to read one API.
#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    /// The provider to record where the host is not a known one.
    pub(crate) maker: &'static str,
    /// What a call is taken for when its request cannot be read.
    pub operation: Operation,
    recognises: fn(&RequestHead, &[u8]) -> bool,
    read_request: for<'a> fn(&RequestHead, &'a [u8]) -> Result<Request<'a>, Unreadable>,
    pub(crate) read_event: fn(Event<'_>, &mut Reply),
}

/// One event of a stream, or a whole reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event<'a> {
    /// Its type as the framing gives it; often empty.
    pub(crate) name: &'a str,
    pub(crate) data: Json<'a>,
}

/// The format of a request, told by its path and body, so that a self-hosted model works on any host.
pub fn recognise(head: &RequestHead, body: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().copied().find(|format| (format.recognises)(head, body))
}

impl Format {
    pub fn read_request<'a>(&self, head: &RequestHead, body: &'a [u8]) -> Result<Request<'a>, Unreadable> {
        (self.read_request)(head, body)
    }
}

/// For a path that other services use too: on an unknown host, the body must have these keys.
fn confirmed_by(keys: &[&str], head: &RequestHead, body: &[u8]) -> bool {
    let has = |key: &&str| memchr::memmem::find(body, format!("\"{key}\"").as_bytes()).is_some();
    Provider::at(&head.host).is_some() || keys.iter().all(has)
}
