//! The frames that wait to be sent on one connection. Those that gather share a write.

use std::cell::RefCell;
use std::io;

use super::Connection;
use crate::runtime::Signal;

#[derive(Default)]
pub struct Outbox {
    frames: RefCell<Vec<Vec<u8>>>,
    wake: Signal,
}

impl Outbox {
    pub fn push(&self, frame: Vec<u8>) {
        self.frames.borrow_mut().push(frame);
        self.wake.raise();
    }

    pub fn is_empty(&self) -> bool {
        self.frames.borrow().is_empty()
    }

    /// Sends until that fails.
    pub async fn drain_into(&self, connection: &dyn Connection) -> io::Error {
        loop {
            self.wake.raised().await;
            if let Err(error) = connection.send(self.frames.take()).await {
                return error;
            }
        }
    }
}
