//! The built binaries, together, on loopback. One test program, so that it is linked once.
#![cfg(test)]

mod agent;
mod cli;
mod export;
mod relay;
mod sdks;
mod spans;
mod store;
