//! Exchanges in each wire format, and the spans that they must give.
#![cfg(test)]

mod agents;
mod anthropic;
mod bedrock;
mod exchange;
mod framing;
mod gemini;
mod openai_chat;
mod openai_responses;
mod reported;
mod retrieval;
mod small_apis;
