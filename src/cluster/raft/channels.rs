//! openraft's channels and its mutex. They are tokio's, which work on any executor.

use std::ops::RangeInclusive;

use futures_channel::oneshot;
use openraft::async_runtime as rt;
use tokio::sync::{Semaphore, mpsc, watch};

pub struct Channels;

pub struct MpscReceiver<T>(mpsc::Receiver<T>);

pub struct OneshotSender<T>(oneshot::Sender<T>);

pub struct Mutex<T>(tokio::sync::Mutex<T>);

impl rt::Mpsc for Channels {
    type Sender<T> = mpsc::Sender<T>;
    type Receiver<T> = MpscReceiver<T>;
    type WeakSender<T> = mpsc::WeakSender<T>;

    fn channel<T>(capacity: usize) -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = mpsc::channel(capacity);
        (sender, MpscReceiver(receiver))
    }

    fn buffer_size_range() -> RangeInclusive<usize> {
        1..=Semaphore::MAX_PERMITS
    }
}

impl<T> rt::MpscSender<Channels, T> for mpsc::Sender<T> {
    async fn send(&self, value: T) -> Result<(), rt::SendError<T>> {
        let sent = mpsc::Sender::send(self, value).await;
        sent.map_err(|error| rt::SendError(error.0))
    }

    fn downgrade(&self) -> mpsc::WeakSender<T> {
        mpsc::Sender::downgrade(self)
    }
}

impl<T> rt::MpscWeakSender<Channels, T> for mpsc::WeakSender<T> {
    fn upgrade(&self) -> Option<mpsc::Sender<T>> {
        mpsc::WeakSender::upgrade(self)
    }
}

impl<T> rt::MpscReceiver<T> for MpscReceiver<T> {
    fn recv(&mut self) -> impl Future<Output = Option<T>> {
        self.0.recv()
    }

    fn try_recv(&mut self) -> Result<T, rt::TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            mpsc::error::TryRecvError::Empty => rt::TryRecvError::Empty,
            mpsc::error::TryRecvError::Disconnected => rt::TryRecvError::Disconnected,
        })
    }
}

impl rt::Watch for Channels {
    type Sender<T> = watch::Sender<T>;
    type Receiver<T> = watch::Receiver<T>;
    type Ref<'a, T: 'a> = watch::Ref<'a, T>;

    fn channel<T>(first: T) -> (Self::Sender<T>, Self::Receiver<T>) {
        watch::channel(first)
    }
}

impl<T> rt::WatchSender<Channels, T> for watch::Sender<T> {
    fn send(&self, value: T) -> Result<(), rt::watch::SendError<T>> {
        watch::Sender::send(self, value).map_err(|error| rt::watch::SendError(error.0))
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        watch::Sender::send_if_modified(self, modify)
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.borrow()
    }

    fn subscribe(&self) -> watch::Receiver<T> {
        watch::Sender::subscribe(self)
    }
}

impl<T> rt::WatchReceiver<Channels, T> for watch::Receiver<T> {
    async fn changed(&mut self) -> Result<(), rt::RecvError> {
        let changed = watch::Receiver::changed(self).await;
        changed.map_err(|_| rt::RecvError(()))
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.borrow()
    }

    fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        watch::Receiver::borrow_and_update(self)
    }
}

impl rt::Oneshot for Channels {
    type Sender<T> = OneshotSender<T>;
    type Receiver<T> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::Canceled;

    fn channel<T>() -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (OneshotSender(sender), receiver)
    }
}

impl<T> rt::OneshotSender<T> for OneshotSender<T> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

impl<T: 'static> rt::Mutex<T> for Mutex<T> {
    type Guard<'a> = tokio::sync::MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Self(tokio::sync::Mutex::new(value))
    }

    fn lock(&self) -> impl Future<Output = Self::Guard<'_>> {
        self.0.lock()
    }
}
