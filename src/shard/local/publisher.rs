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
    #[cfg(feature = "server")]
    Connection {
        shard: u32,
        id: u64,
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

/// Runs a task of one of the calling shard's connections, all of whose tasks are one publisher.
#[cfg(feature = "server")]
pub fn as_connection<F: Future + Unpin>(
    id: u64,
    mut task: F,
) -> impl Future<Output = F::Output> + Unpin {
    let shard = super::current_index().unwrap_or(0) as u32;
    std::future::poll_fn(move |context| {
        // The shard clears it when the poll ends.
        PublisherId::set_current(Some(PublisherId::Connection { shard, id }));
        std::pin::Pin::new(&mut task).poll(context)
    })
}
