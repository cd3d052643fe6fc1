//! A publish, from its last frame to its queues.

pub(super) mod blocked;
pub(super) mod confirms;
pub(super) mod delayed;
pub(super) mod holding;
pub(super) mod incoming;
pub(super) mod replies;
pub(super) mod routing;
pub(super) mod transactions;

use std::rc::Rc;
use std::time::Duration;

use bytes::{BufMut, Bytes};

use self::confirms::{ConfirmRange, Copies};
use self::routing::{Address, Target, Targets};
use super::connection::channel::{Channel, Mode};
use super::content::{self, Outgoing};
use super::fault::{Code, Outcome, refused};
use super::topology::arguments::QueueAttributes;
use super::wire::fields::Put;
use super::wire::frame::Frame;
use super::wire::method::id;
use super::wire::properties::{Properties, Property};
use crate::broker::{Confirm, Producer, Queue};
use crate::model::error::{Error, ErrorKind};
use crate::model::message::{Message, Via};
use crate::model::stored::Published;
use crate::server::memory::{Charge, MemoryWait, Pool};
use crate::shard::yield_if_due;

const DISK_RETRY: Duration = Duration::from_millis(100);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A message that has been checked and routed.
pub struct Publish {
    address: Rc<Address>,
    message: Message,
    targets: Targets,
    /// For a body that came in several frames.
    charge: Option<Charge>,
}

/// A publish whose last frame has come.
pub enum Received {
    Routed(Publish),
    /// Routing or checking it may take long.
    Unrouted(Box<Unrouted>),
}

pub struct Unrouted {
    content: Content,
    /// Its properties, as they came.
    list: Vec<u8>,
}

struct Content {
    address: Rc<Address>,
    message: Message,
    /// More routing keys.
    copies: Vec<String>,
    /// The size of its body and properties.
    bytes: usize,
    /// For a body that came in several frames.
    charge: Option<Charge>,
}

#[derive(PartialEq, Eq)]
pub enum Admission {
    Accepted,
    /// A queue had no room, and does not make publishers wait.
    Refused,
}

impl Channel {
    /// Takes in a frame of content. Returns what is left to do if that completes a publish.
    #[inline]
    pub fn add_frame(&self, frame: Frame) -> Outcome<Option<Received>> {
        let mut incoming = self.incoming.borrow_mut();
        let Some(mut body) = incoming.add_frame(&self.session, frame)? else {
            return Ok(None);
        };
        self.session.supervisor.activity.count_published(1);
        let address = incoming.address.clone().expect("it has begun");
        let charge = incoming.body_charge.take();
        if self.mode.get() == Mode::Transactions && charge.is_none() {
            // Without a copy, it would keep the whole read buffer in memory.
            body = Bytes::copy_from_slice(&body);
        }
        let received = self.receive(address, &incoming.properties, body, charge);
        incoming.finish();
        received
    }

    #[inline]
    fn receive(
        &self,
        address: Rc<Address>,
        list: &[u8],
        body: Bytes,
        charge: Option<Charge>,
    ) -> Outcome<Option<Received>> {
        let bytes = body.len() + list.len();
        let reply_address = self.reply_address.borrow();
        let mut properties = Properties::parse(list)?;
        let read = self.check_properties(&mut properties, reply_address.as_deref());
        let read = read.and_then(|()| content::to_message(&properties, list, body));
        // RabbitMQ looks at the exchange before the message.
        let (message, copies) = read.or_else(|fault| {
            address
                .targets(&self.session.vhost, &[], &[])
                .and(Err(fault))
        })?;
        let targets = address.targets(&self.session.vhost, &copies, message.headers())?;
        let content = Content {
            address,
            message,
            copies,
            bytes,
            charge,
        };
        match targets.filter(|targets| !needs_checks_first(targets, &content.message)) {
            Some(targets) => Ok(self
                .prepare(content, &properties, targets)?
                .map(Received::Routed)),
            None => Ok(Some(Received::Unrouted(Box::new(Unrouted {
                content,
                list: list.to_vec(),
            })))),
        }
    }

    /// Routes and checks a publish in steps, and sends it.
    pub async fn route_and_send(&self, unrouted: Unrouted) -> Outcome<()> {
        let Unrouted { content, list } = unrouted;
        let headers = content.message.headers();
        let search = (content.address).search(&self.session.vhost, &content.copies, headers);
        let targets = search.await?;
        for target in targets.iter() {
            target.check_schema(&self.session.vhost, &content.message)?;
            yield_if_due().await;
        }
        let reply_address = self.reply_address.borrow().clone();
        let mut properties = Properties::parse(&list)?;
        self.check_properties(&mut properties, reply_address.as_deref())?;
        match self.prepare(content, &properties, targets)? {
            Some(publish) => self.send(publish).await.map(drop),
            None => Ok(()),
        }
    }

    /// Returns the publish if it is to be sent now, and not held for a commit.
    #[inline]
    fn prepare(
        &self,
        content: Content,
        properties: &Properties<'_>,
        mut targets: Targets,
    ) -> Outcome<Option<Publish>> {
        let Content {
            address,
            mut message,
            copies,
            bytes,
            mut charge,
        } = content;
        if message.is_delayed()
            && !(address.is_mandatory && targets.is_empty())
            && delayed::holds_messages(&self.session.broker, &address.exchange)
        {
            message = delayed::hold(message, properties, &address, &self.session);
            targets = Rc::new([Target::Holding]);
        } else if !address.exchange.is_empty()
            || !copies.is_empty()
            || matches!(*targets, [Target::Reply(_)])
        {
            // Any other message needs no route stored: its routing key is its queue's name.
            let via = Via {
                exchange: address.exchange.clone(),
                routing_key: address.routing_key.clone(),
            };
            message.options.get_or_insert_default().via = Some(via);
        }
        let publish = Publish {
            address,
            message,
            targets,
            charge: None,
        };
        if self.mode.get() == Mode::Transactions {
            // A transaction has a charge of its own.
            drop(charge);
            return self.hold_for_commit(publish, bytes).map(|()| None);
        }
        charge.iter_mut().for_each(Charge::release_budget_for_topic);
        Ok(Some(Publish { charge, ..publish }))
    }

    /// Checks the user that a message names, and fills in the address for direct replies.
    #[inline]
    fn check_properties<'a>(
        &self,
        properties: &mut Properties<'a>,
        reply_address: Option<&'a str>,
    ) -> Outcome<()> {
        let user = &self.session.negotiated.user;
        if let Some(claimed) =
            properties[Property::UserId].filter(|claimed| *claimed != user.as_bytes())
        {
            return refused(format!(
                "user_id is '{}', but the authenticated user is '{user}'",
                claimed.escape_ascii()
            ));
        }
        if properties[Property::ReplyTo] == Some(replies::QUEUE.as_bytes()) {
            let Some(address) = reply_address else {
                return refused(format!(
                    "this channel has no consumer of {}; start the consumer before publishing",
                    replies::QUEUE
                ));
            };
            properties[Property::ReplyTo] = Some(address.as_bytes());
        }
        Ok(())
    }

    #[inline]
    pub async fn send(&self, mut publish: Publish) -> Outcome<Admission> {
        let mut copies = Copies::new();
        let mut is_refused = false;
        for target in publish.targets.iter() {
            if publish.targets.len() > 1 || target.has_schema() {
                yield_if_due().await;
            }
            is_refused |= match target {
                Target::Reply(sender) => {
                    !Box::pin(sender.send(&self.session.context, &publish.message)).await?
                }
                Target::Holding => {
                    let admission = Box::pin(self.hold_delayed(&publish.message, &mut copies));
                    Box::pin(self.await_target(target, &mut publish.charge, admission)).await?
                        == Admission::Refused
                }
                Target::Queue(producer) => match admit_if_quick(producer, &publish.message) {
                    Some(copy) => {
                        copies.push(copy);
                        false
                    }
                    None => {
                        let admission = Box::pin(self.wait_for_capacity(
                            producer,
                            &publish.message,
                            &mut copies,
                        ));
                        Box::pin(self.await_target(target, &mut publish.charge, admission)).await?
                            == Admission::Refused
                    }
                },
            };
        }
        if publish.targets.is_empty() && publish.address.is_mandatory {
            Box::pin(self.return_unroutable(&publish)).await?;
        }
        let first = match self.mode.get() {
            Mode::Confirms { published } => {
                self.mode.set(Mode::Confirms {
                    published: published + 1,
                });
                published + 1
            }
            Mode::Plain | Mode::Transactions => 0,
        };
        self.session.confirms.add(ConfirmRange {
            channel: self.number,
            first,
            count: 1,
            copies,
            is_refused,
        });
        Ok(match is_refused {
            true => Admission::Refused,
            false => Admission::Accepted,
        })
    }

    async fn hold_delayed(&self, message: &Message, copies: &mut Copies) -> Outcome<Admission> {
        let session = &self.session;
        let bytes = content::packed_bytes(message)? as u64;
        let producer = session.holding_queue.admit(session, bytes).await?;
        self.wait_for_capacity(&producer, message, copies).await
    }

    /// Waits for room, unless the queue says not to.
    async fn wait_for_capacity(
        &self,
        producer: &Producer,
        message: &Message,
        copies: &mut Copies,
    ) -> Outcome<Admission> {
        let session = &self.session;
        let queue = producer.topic();
        let config = queue.shared_config();
        let admission = async {
            // The room may be what the transaction's own acks would make, and those come after its
            // publishes.
            if self.mode.get() == Mode::Transactions
                && config.max_messages.or(config.max_bytes).is_some()
            {
                let admitted = session
                    .context
                    .timeout(COMMIT_TIMEOUT, producer.send_async(message))
                    .await;
                return admitted
                    .unwrap_or_else(|| Err(Error::new(ErrorKind::Full, "the queue is full")));
            }
            loop {
                match producer.send_async(message).await {
                    Err(error) if error.kind() == ErrorKind::DiskFull => {
                        session.context.host.sleep(DISK_RETRY).await
                    }
                    outcome => return outcome,
                }
            }
        };
        let is_overflow = |error: &Error| match error.kind() {
            ErrorKind::TooLarge => {
                config.max_bytes.is_some() && content::packed_bytes(message).is_ok()
            }
            kind => matches!(kind, ErrorKind::Full | ErrorKind::RateLimited),
        };
        let access = session.broker.access();
        let reason = match access.can_see(queue.name()) {
            true => format!("waiting for space in '{}'", queue.name()),
            false => "waiting for space in a bound queue".to_owned(),
        };
        match session.await_room(&reason, admission).await {
            Ok(copy) => copies.push(copy),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if is_overflow(&error) => {
                if let Some(queue) = Queue::of(queue.clone())
                    .ok()
                    .filter(|_| QueueAttributes::of(queue).dead_letters_refused())
                {
                    copies.extend(queue.dead_letter_refused(message.clone()).await);
                }
                return Ok(Admission::Refused);
            }
            Err(error) => return Err(access.hide_name(queue.name(), error).into()),
        }
        Ok(Admission::Accepted)
    }

    async fn return_unroutable(
        &self,
        Publish {
            address, message, ..
        }: &Publish,
    ) -> Outcome<()> {
        let session = &self.session;
        let bytes = content::packed_bytes(message)?;
        session.output.await_not_backed_up().await;
        let room = session
            .supervisor
            .await_room_for_reply(bytes, MemoryWait::Unbounded);
        session
            .await_room("waiting for memory to return the message", room)
            .await?;
        let mut charge = session.supervisor.account.charge(Pool::Replies);
        charge.set(bytes);
        let packed = content::pack(message).await?;
        drop(charge);
        let framer = self.framer();
        self.session.output.push_gathered(|out| {
            framer.method(out.own(), id::RETURN, |out| {
                out.put_u16(Code::NoRoute as u16);
                [
                    Code::NoRoute.name(),
                    &address.exchange,
                    &address.routing_key,
                ]
                .iter()
                .for_each(|it| out.put_short(it));
            });
            Outgoing::of(&packed).put_content(framer, out);
        });
        Ok(())
    }
}

/// `None` if the message must wait for room, or is to be copied in steps.
#[inline]
fn admit_if_quick(producer: &Producer, message: &Message) -> Option<Confirm<Published>> {
    match Producer::needs_steps(message) {
        true => None,
        false => producer.admit_now(message).ok(),
    }
}

/// Whether the message must pass every target's schema before any gets it. A single queue that it
/// goes to at once checks it itself.
#[inline]
fn needs_checks_first(targets: &[Target], message: &Message) -> bool {
    (targets.len() > 1 || message.is_delayed()) && targets.iter().any(Target::has_schema)
}

impl Publish {
    /// About the memory that it takes, if its frames had `bytes`.
    pub fn memory_bytes(&self, bytes: usize) -> usize {
        let values = self
            .message
            .options
            .as_ref()
            .map_or(0, |options| options.envelope.len());
        512 + bytes + 64 * (values + self.targets.len())
    }
}
