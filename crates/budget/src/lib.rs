//! Budgets that hold across a fleet with no network round trip on the usual call. No I/O.
//!
//! A call reserves its [`Estimate`] in the sidecar's [`Book`], out of allowance that the book has
//! leased ahead of need. The ledger keeps a [`Balance`] for each account, and never leases out more
//! than is left of the limit.

mod balance;
mod book;
mod estimate;
mod terms;

pub use balance::{Balance, Stake};
pub use book::{Admission, Ask, Attempt, Book, Hold, Shortage};
pub use estimate::{Estimate, Habit, Size};
pub use terms::Terms;
