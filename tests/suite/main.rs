//! Tests the built binaries together, on loopback. This is one program, so that it is linked once.
#![cfg(test)]

mod agent;
mod budgets;
mod cli;
mod context;
mod crds;
mod denials;
mod export;
mod frameworks;
mod leaks;
mod logs;
mod manifests;
mod manual;
mod providers;
mod redaction;
mod relay;
mod reported;
mod runtimes;
mod sdks;
mod spans;
mod store;
mod traffic;
mod transports;
mod turns;
