//! Exchanges in each wire format, and the spans that they must give.
#![cfg(test)]

mod anthropic;
mod exchange;
mod framing;
mod openai_chat;
