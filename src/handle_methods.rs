//! The methods that the embedded handles and the client's handles have in common.
//!
//! Both sides have a `Producer`, a `Consumer`, a `Delivery` and a `Confirm`. They are separate
//! types, because one side talks to a shard and the other to a socket. Each side writes a few core
//! methods, and the macros here build the rest on those, so the two APIs cannot drift apart.
//!
//! These are macros and not traits so that users need no import to call the methods. Type names
//! such as `Confirm` mean whatever the calling module has imported.

/// Adds waiting to a `Confirm<T>` that has `try_wait` and `poll_outcome`.
macro_rules! confirm_methods {
    () => {
        impl<T: Confirmed> Confirm<T> {
            /// Blocks until the result arrives.
            pub fn wait(&self) -> Result<T> {
                $crate::blocking::block_on(std::future::poll_fn(|cx| self.poll_outcome(cx)))
            }

            /// Blocks until the result arrives, for at most `timeout`. If the call fails with
            /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), you can wait again.
            pub fn wait_timeout(&self, timeout: std::time::Duration) -> Result<T> {
                let outcome = std::future::poll_fn(|cx| self.poll_outcome(cx));
                $crate::blocking::block_on_for(timeout, outcome)
                    .unwrap_or_else(|| Err($crate::model::outcome::no_confirm(timeout)))
            }
        }

        impl<T: Confirmed> Future for Confirm<T> {
            type Output = Result<T>;

            fn poll(self: std::pin::Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
                self.poll_outcome(cx)
            }
        }

        impl<T: Confirmed> std::fmt::Debug for Confirm<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Confirm")
                    .field("is_ready", &self.try_wait().is_some())
                    .finish()
            }
        }
    };
}

/// Adds `send_timeout` and the `publish` methods to a `Producer` that has `send`, `try_send`,
/// `send_async` and `publish_or`. A publish is a send followed by a wait for its confirm.
macro_rules! producer_methods {
    () => {
        impl Producer {
            /// Like [`send`](Self::send), but waits for at most `timeout`. If there is still no
            /// space for the message, the call fails with the same error as
            /// [`try_send`](Self::try_send).
            pub fn send_timeout(
                &self,
                message: impl Borrow<Message>,
                timeout: std::time::Duration,
            ) -> Result<Confirm<Published>> {
                $crate::blocking::block_on_for(timeout, self.send_async(message.borrow()))
                    .unwrap_or_else(|| self.try_send(message))
            }

            /// Sends a message and waits for its confirm. The confirm arrives when the message is
            /// stored with the durability that the topic is configured for.
            pub fn publish(&self, message: impl Borrow<Message>) -> Result<Published> {
                self.publish_or(message.borrow(), |it| self.send(it), Confirm::wait)
            }

            /// Publishes a message, but fails instead of waiting if there is no space for it. The
            /// call still waits for the confirm.
            pub fn try_publish(&self, message: impl Borrow<Message>) -> Result<Published> {
                self.publish_or(message.borrow(), |it| self.try_send(it), Confirm::wait)
            }

            /// Publishes a message, and waits for at most `timeout`. If the call fails with
            /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), the message has already been sent
            /// and may still be stored.
            pub fn publish_timeout(
                &self,
                message: impl Borrow<Message>,
                timeout: std::time::Duration,
            ) -> Result<Published> {
                let started = std::time::Instant::now();
                self.publish_or(
                    message.borrow(),
                    |it| self.send_timeout(it, timeout),
                    |it| it.wait_timeout(timeout.saturating_sub(started.elapsed())),
                )
            }

            /// The async form of [`publish`](Self::publish). If the call is cancelled, the message
            /// is either stored completely or not stored at all.
            pub async fn publish_async(&self, message: impl Borrow<Message>) -> Result<Published> {
                self.send_async(message).await?.await
            }
        }
    };
}

/// Adds blocking forms, and settling by receipt, to a `Consumer` that has `settle` and the async
/// ways to receive.
macro_rules! consumer_methods {
    () => {
        impl Consumer {
            /// Returns the next message, or `None` if none is ready now.
            pub fn try_recv(&self) -> Result<Option<Delivery>> {
                $crate::blocking::block_on(self.try_recv_async())
            }

            /// Waits until at least one message is ready, then leases as many ready messages as
            /// `options` allows.
            pub fn lease(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
                $crate::blocking::block_on(self.lease_async(options))
            }

            /// Leases the messages that are ready now. The result may be empty.
            pub fn try_lease(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
                $crate::blocking::block_on(self.try_lease_async(options))
            }

            /// Acks the message that `receipt` identifies. Acking a message twice is harmless.
            pub fn ack(&self, receipt: Receipt) -> Result<Confirm<()>> {
                self.settle(receipt, Verdict::Ack)
            }

            /// Nacks the message that `receipt` identifies. See [`Delivery::nack`].
            pub fn nack(&self, receipt: Receipt) -> Result<Confirm<()>> {
                self.nack_with(receipt, $crate::Nack::retry())
            }

            /// Nacks the message that `receipt` identifies, with options. See
            /// [`Delivery::nack_with`].
            pub fn nack_with(&self, receipt: Receipt, nack: $crate::Nack) -> Result<Confirm<()>> {
                self.settle(receipt, Verdict::Nack(Box::new(nack)))
            }

            /// Releases the message that `receipt` identifies. See [`Delivery::release`].
            pub fn release(&self, receipt: Receipt) -> Result<Confirm<()>> {
                self.settle(receipt, Verdict::Release)
            }

            /// Releases the message that `receipt` identifies, after `delay`. See
            /// [`Delivery::release_after`].
            pub fn release_after(&self, receipt: Receipt, delay: Duration) -> Result<Confirm<()>> {
                let delay_ms = $crate::model::time::to_ms(delay);
                self.settle(receipt, Verdict::ReleaseAfter { delay_ms })
            }

            /// Extends the lease that `receipt` identifies. See [`Delivery::extend`].
            pub fn extend(&self, receipt: Receipt, lease: Duration) -> Result<Confirm<()>> {
                let lease_ms = $crate::model::time::to_ms(lease);
                self.settle(receipt, Verdict::Extend { lease_ms })
            }
        }
    };
}

/// Adds the ways to settle to a `Delivery` that has `message`, `attempt` and `is_settled`, and two
/// private methods: `send` passes on a verdict, and `finish` also marks the delivery as settled.
macro_rules! delivery_methods {
    () => {
        impl Delivery {
            /// Reports that the message has been handled.
            #[inline]
            pub fn ack(self) -> Result<Confirm<()>> {
                self.finish(Verdict::Ack)
            }

            /// Reports that this attempt failed. The message is retried after the group's backoff,
            /// or dead-lettered if this was its last attempt.
            pub fn nack(self) -> Result<Confirm<()>> {
                self.nack_with($crate::Nack::retry())
            }

            /// Nacks the message with options. You can give a reason, set the retry delay, or mark
            /// the failure as permanent.
            pub fn nack_with(self, nack: $crate::Nack) -> Result<Confirm<()>> {
                let verdict = Verdict::Nack(Box::new(nack));
                verdict.check()?;
                self.finish(verdict)
            }

            /// Returns the message to its group immediately. This delivery does not count as an
            /// attempt.
            pub fn release(self) -> Result<Confirm<()>> {
                self.finish(Verdict::Release)
            }

            /// Returns the message to its group after `delay`. This delivery does not count as an
            /// attempt.
            pub fn release_after(self, delay: std::time::Duration) -> Result<Confirm<()>> {
                let delay_ms = $crate::model::time::to_ms(delay);
                self.finish(Verdict::ReleaseAfter { delay_ms })
            }

            /// Sets the lease to expire after the duration `lease`, measured from now.
            pub fn extend(&self, lease: std::time::Duration) -> Result<Confirm<()>> {
                let lease_ms = $crate::model::time::to_ms(lease);
                let verdict = Verdict::Extend { lease_ms };
                verdict.check()?;
                self.send(verdict)
            }
        }

        impl std::ops::Deref for Delivery {
            type Target = StoredMessage;

            fn deref(&self) -> &StoredMessage {
                self.message()
            }
        }

        impl Drop for Delivery {
            #[inline]
            fn drop(&mut self) {
                if !self.is_settled() {
                    // If the broker cannot be reached, it ends the lease by itself.
                    let nack = Box::new($crate::Nack::dropped());
                    self.send(Verdict::Nack(nack)).ok();
                }
            }
        }

        impl std::fmt::Debug for Delivery {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("Delivery")
                    .field("message", self.message())
                    .field("attempt", &self.attempt())
                    .finish()
            }
        }
    };
}

pub(crate) use {confirm_methods, consumer_methods, delivery_methods, producer_methods};
