//! Keeps a panic in code that reads the agent's traffic from reaching that traffic.

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// `None` if the step panicked. The caller must give up whatever the step was changing.
#[track_caller]
pub(crate) fn contained<T>(step: impl FnOnce() -> T) -> Option<T> {
    #[cfg(test)]
    let step = tests::with_fault(std::panic::Location::caller(), step);
    catch_unwind(AssertUnwindSafe(step)).ok()
}
