//! Who is publishing, so that the journal can be shared fairly.

use std::cell::Cell;

thread_local! {
    /// Set while one of a shard's tasks is polled.
    static CURRENT: Cell<Option<PublisherId>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PublisherId {
    /// A library thread, by the address of one of its locals.
    Thread(usize),
    Task {
        shard: u32,
        serial: u64,
    },
}

impl PublisherId {
    /// The task or the library thread that is running.
    pub fn current() -> Self {
        CURRENT.with(|current| {
            let thread = Self::Thread(current.as_ptr().addr());
            current.get().unwrap_or(thread)
        })
    }

    pub(super) fn set_current(publisher: Option<Self>) {
        CURRENT.set(publisher);
    }
}
