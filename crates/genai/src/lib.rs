//! The span model, the providers' wire formats and prices. No I/O.
//!
//! A [`Format`] reads a request into a [`Request`], and a [`ReplyReader`] reads the response, piece
//! by piece, into a [`Reply`]. [`CallRecord`] turns the two into the attributes of a [`Span`].

pub mod attr;
mod call;
mod caller;
mod content;
mod formats;
mod json;
mod money;
mod price;
mod provider;
mod reply;
mod request;
mod span;
mod stream_usage;
mod usage;
mod wire;

pub use call::{CallRecord, Ending, Outcome};
pub use caller::Caller;
pub use content::{Document, Message, Part, Role, Slot};
pub use formats::{Format, HTTP_TOOL, recognise};
pub use money::Usd;
pub use price::warm_up as load_prices;
pub use provider::Provider;
pub use reply::{Failure, Reply};
pub use request::{Operation, Request, RequestHead, Unparsed};
pub use span::{Attributes, Span, SpanId, SpanKind, TraceId, Value};
pub use stream_usage::{UsageChunkFilter, ask_for_usage, may_omit_usage};
pub use usage::Usage;
pub use wire::{BodyCopy, Decompressor, ReplyReader, Unreadable};
