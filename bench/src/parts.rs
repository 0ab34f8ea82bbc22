//! Each part measures one thing, and gives a table.

pub(crate) mod calls;
pub(crate) mod commands;
pub(crate) mod footprint;
pub(crate) mod latency;
pub(crate) mod redaction;
pub(crate) mod storage;
pub(crate) mod store;
