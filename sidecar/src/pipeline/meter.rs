//! Counts the memory that held turns take. A message that several turns share is counted once.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Debug, Default)]
pub(super) struct Meter(Rc<Cell<usize>>);

/// Counted until it is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Meter {
    pub(super) fn bytes(&self) -> usize {
        self.0.get()
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.0.set(self.0.get() + bytes);
        Charge { meter: self.clone(), bytes }
    }
}

impl Charge {
    pub(super) fn another(&self, bytes: usize) -> Charge {
        self.meter.charge(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.set(self.meter.0.get() - self.bytes);
    }
}
