//! Delivers a group's pending moves exactly once. A move is a dead letter on its way to a queue or
//! an exchange, a replayed dead letter on its way back to its source, or a message that an operator
//! transfers to another topic.
//!
//! One task runs for each partition and group that has pending moves. It works like an outbox: the
//! source has stored each move with a sequence number, the target stores the message together with
//! that number, and then the source marks the move as finished. `GetPendingMoves`, `GetLastArrival`
//! and `AcceptMoves` reply only after a sync (see `shard/operation/requirements.rs`), so no step
//! acts on what a crash could lose. A crash repeats a step, and the target skips the numbers that
//! it already has.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, join_all, select, try_join_all};

use super::route::{DeadLetterRoute, FailedMessage};
use crate::broker::directory::TopicState;
use crate::broker::publish::admission;
use crate::broker::{Broker, Group, Topic, tasks};
use crate::model::codec::Codec;
use crate::model::config::{DeadLetterExchange, DeadLetterTarget, QueueConfig};
use crate::model::death::DeathCause;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::{GroupId, PartitionId, TopicId};
use crate::model::message::Via;
use crate::model::packed::{Attributes, Packing};
use crate::model::routing;
use crate::model::stored::DeadLetter;
use crate::partition::{Move, MoveCause, MoveId, MoveSequence, MoveSource};
use crate::shard::operation;
use crate::shard::{PartitionHandle, Refusal, Reservation, ShardRef, Wait};
use crate::shard::{pack_in_steps, yield_if_due};

/// How long a blocked move waits before it reads the group's settings again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A move, with its route if it goes through a dead-letter exchange.
struct RoutedMove {
    moved: Move,
    dead_letter_route: Option<DeadLetterRoute>,
}

/// Consecutive moves with an equal key are sent as one batch.
#[derive(PartialEq)]
enum DestinationKey {
    Queue,
    Topics(Vec<TopicId>),
    Source((PartitionId, GroupId)),
    Transfer(MoveCause),
}

/// A partition that a batch of moves is sent to.
struct MoveTarget {
    topic: Topic,
    handle: ShardRef<PartitionHandle>,
    /// For replays, the only group that receives the messages.
    audience: Option<GroupId>,
}

pub async fn run(broker: Broker, source: Arc<PartitionHandle>, group: GroupId) {
    let broker = broker.within(&source.admission().namespace);
    let find_group = || {
        let topic = broker.open_topic(&source.admission().name).ok()?;
        topic
            .state()
            .group_by_id(group)
            .map(|found| Group::new(topic.clone(), found))
    };
    let mut has_warned = false;
    while let Some(group) = find_group().filter(|_| !broker.shared().is_stopping()) {
        match step(&group, &source).await {
            Ok(true) => has_warned = false,
            Ok(false) => return,
            Err(error) => {
                let is_expected =
                    error.kind() == ErrorKind::NotFound || broker.shared().is_stopping();
                if !is_expected && !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        %error,
                        topic = group.topic().name(),
                        group = group.name(),
                        "cannot move messages to another queue; retrying"
                    );
                }
                broker.shared().sleep(RETRY_INTERVAL).await.ok();
            }
        }
    }
    // The catalog has dropped the group, but the shard may still have it and would restart this
    // task at once. Sleep to avoid a busy loop.
    broker.shared().sleep(RETRY_INTERVAL).await.ok();
}

/// Moves the oldest pending messages that share their targets. Returns false if there were none.
async fn step(group: &Group, source: &PartitionHandle) -> Result<bool> {
    let id = group.id();
    let exchange = group.config().dead_letter_exchange;
    let moves = source
        .call(operation::GetPendingMoves { group: id })
        .await?;
    let mut moves = moves.into_iter();
    let Some(first) = moves.next() else {
        return Ok(false);
    };
    let first = RoutedMove::plan(group, exchange.as_ref(), first).await;
    let destination_key = first.destination_key();
    let mut routed_moves = vec![first];
    for moved in moves {
        let routed_move = RoutedMove::plan(group, exchange.as_ref(), moved).await;
        if routed_move.destination_key() != destination_key {
            break;
        }
        routed_moves.push(routed_move);
        yield_if_due().await;
    }

    let shares = group_by_target(group, source, &routed_moves).await?;
    let sequences_of =
        |moves: &[RoutedMove]| Vec::from_iter(moves.iter().map(|it| it.moved.sequence));
    if shares.is_empty() && !routed_moves[0].moved.cause.makes_dead_letter() {
        cancel(group, source, &Vec::from_iter(&routed_moves)).await?;
        return Ok(true);
    }

    // If one target accepts more than another, it skips those messages in the next step.
    let sending = shares
        .iter()
        .map(|(target, moves)| send(group, source, target, moves));
    let outcomes = join_all(sending).await;
    let are_unrouted = outcomes.iter().all(|it| matches!(it, Ok(Sent::TooLarge)));
    let mut done = routed_moves.len();
    for ((_, moves), sent) in shares.iter().zip(outcomes) {
        let first = &moves[0].moved;
        let sent = match sent {
            // Its target's limits have been lowered since the task checked them.
            Err(error) if error.kind() == ErrorKind::TooLarge && is_transfer(first) => {
                cancel(group, source, &moves[..1]).await?;
                0
            }
            // Its target is full, and its task has been stopped.
            Ok(Sent::Stored(0)) if is_transfer(first) && !tasks::is_moving_from(group) => {
                cancel(group, source, moves).await?;
                0
            }
            Ok(Sent::Stored(count)) => count,
            Ok(Sent::TooLarge) => 1,
            Err(error) => return Err(error),
        };
        if let Some(unsent) = moves.get(sent) {
            let sequence = unsent.moved.sequence;
            done = done.min(routed_moves.partition_point(|it| it.moved.sequence < sequence));
        }
    }
    if done > 0 {
        let finish = operation::FinishMoves {
            group: id,
            sequences: sequences_of(&routed_moves[..done]),
            are_unrouted,
        };
        source.call(finish).await?;
    }
    Ok(true)
}

/// Gives moves back to their group. None of them may have arrived.
async fn cancel(group: &Group, source: &PartitionHandle, moves: &[&RoutedMove]) -> Result<()> {
    let transfers = moves.iter().filter(|it| is_transfer(&it.moved));
    tasks::note_returned(group, transfers.count() as u64);
    let cancel = operation::CancelMoves {
        group: group.id(),
        sequences: moves.iter().map(|it| it.moved.sequence).collect(),
    };
    source.call(cancel).await.map(drop)
}

fn is_transfer(moved: &Move) -> bool {
    matches!(moved.cause, MoveCause::Transfer { .. })
}

/// The partitions that `routed_moves` go to, each with its moves. A transferred message goes where
/// its ordering key would have put it.
async fn group_by_target<'a>(
    group: &Group,
    source: &PartitionHandle,
    routed_moves: &'a [RoutedMove],
) -> Result<Vec<(MoveTarget, Vec<&'a RoutedMove>)>> {
    let MoveCause::Transfer { topic, partitions } = &routed_moves[0].moved.cause else {
        let targets = find_targets(group, source, &routed_moves[0]).await?;
        let with_all = |target| (target, routed_moves.iter().collect());
        return Ok(targets.into_iter().map(with_all).collect());
    };
    let topic = group.topic().broker().open_topic(topic).ok();
    let Some(topic) = topic.filter(|it| (1..=it.shared_config().partitions).contains(partitions))
    else {
        return Ok(Vec::new());
    };
    let mut by_partition = BTreeMap::<u32, Vec<_>>::new();
    for routed_move in routed_moves {
        let index = match routed_move.moved.message.ordering_key() {
            Some(key) => routing::partition_of_key(key, *partitions),
            None => source.id().index % partitions,
        };
        by_partition.entry(index).or_default().push(routed_move);
    }
    let with_target = |(index, moves)| {
        let target = MoveTarget {
            handle: topic.handle(index)?,
            topic: topic.clone(),
            audience: None,
        };
        Ok((target, moves))
    };
    by_partition.into_iter().map(with_target).collect()
}

impl RoutedMove {
    async fn plan(group: &Group, exchange: Option<&DeadLetterExchange>, moved: Move) -> Self {
        let mut dead_letter_route = None;
        if let Some(exchange) = exchange
            && let Some((cause, _)) = failure(&moved.cause)
        {
            let attributes = moved.message.attributes();
            let via = attributes.exchange.zip(attributes.routing_key);
            let failed = FailedMessage {
                via: via.map(|(exchange, key)| Via {
                    exchange: exchange.to_owned(),
                    routing_key: key.to_owned(),
                }),
                headers: &attributes.decode_headers(),
                deaths: attributes.decode_deaths(),
                cause,
                at: moved.decided_at,
            };
            dead_letter_route = Some(group.dead_letter_route(exchange, failed).await);
        }
        Self {
            moved,
            dead_letter_route,
        }
    }

    fn replayed(&self) -> Option<DeadLetter> {
        self.moved
            .message
            .dead_letter()
            .filter(|_| self.moved.cause == MoveCause::Replay)
    }

    fn destination_key(&self) -> DestinationKey {
        match (&self.dead_letter_route, self.replayed()) {
            (Some(dead_letter_route), _) => {
                DestinationKey::Topics(dead_letter_route.topics.iter().map(Topic::id).collect())
            }
            (None, Some(letter)) => DestinationKey::Source(letter.home),
            (None, None) if is_transfer(&self.moved) => {
                DestinationKey::Transfer(self.moved.cause.clone())
            }
            (None, None) => DestinationKey::Queue,
        }
    }
}

/// Why the message was dead-lettered, or `None` if the move is a replay or a transfer.
fn failure(cause: &MoveCause) -> Option<(DeathCause, &str)> {
    match cause {
        MoveCause::OutOfAttempts { reason } => Some((DeathCause::OutOfAttempts, reason)),
        MoveCause::Rejected { reason } => Some((DeathCause::Rejected, reason)),
        MoveCause::Expired => Some((DeathCause::Expired, "expired")),
        MoveCause::Overflow => Some((DeathCause::Overflow, "dropped to make room")),
        MoveCause::Replay | MoveCause::Transfer { .. } => None,
    }
}

/// Finds the partitions that a move goes to. There are none if a replay's group was deleted, if the
/// group no longer has a dead-letter queue, or if the exchange has no matching binding.
async fn find_targets(
    group: &Group,
    source: &PartitionHandle,
    routed_move: &RoutedMove,
) -> Result<Vec<MoveTarget>> {
    let broker = group.topic().broker();
    if let Some(DeadLetter {
        source,
        home: (partition, group),
        ..
    }) = routed_move.replayed()
    {
        let topic = broker
            .open_topic(&source)
            .ok()
            .filter(|topic| topic.state().group_by_id(group).is_some());
        let home = |topic: Topic| {
            Ok(MoveTarget {
                handle: topic.handle(partition.index)?,
                topic,
                audience: Some(group),
            })
        };
        return topic.into_iter().map(home).collect();
    }
    let topics = match (
        &routed_move.dead_letter_route,
        group.config().dead_letter_queue(),
    ) {
        (Some(dead_letter_route), _) => dead_letter_route.topics.clone(),
        (None, Some(name)) => vec![open_dead_letter_queue(group, name).await?],
        (None, None) => Vec::new(),
    };
    let handle = |topic: &Topic| topic.handle(source.id().index % topic.shared_config().partitions);
    topics
        .into_iter()
        .map(|topic| {
            Ok(MoveTarget {
                handle: handle(&topic)?,
                topic,
                audience: None,
            })
        })
        .collect()
}

async fn open_dead_letter_queue(group: &Group, name: &str) -> Result<Topic> {
    let broker = group.topic().broker();
    if let Ok(topic) = broker.open_topic(name) {
        return Ok(topic);
    }
    let mut config = QueueConfig::default()
        .max_attempts(None)
        .dead_letter(DeadLetterTarget::Drop);
    config.topic.durability = group.topic().config().durability;
    Ok(broker.queue_async(name, config).await?.topic().clone())
}

enum Sent {
    /// The target now has this many of the messages.
    Stored(usize),
    /// The first message is a dead letter that this target of an exchange can never store.
    TooLarge,
}

/// Stores as many of `routed_moves` in the target as it has room for, and waits for the sync.
async fn send(
    group: &Group,
    source: &PartitionHandle,
    target: &MoveTarget,
    routed_moves: &[&RoutedMove],
) -> Result<Sent> {
    let origin = (group.id(), source.id().index);
    let last_arrival = last_arrival(target, origin, &routed_moves[0].moved).await?;
    let arrived = routed_moves.partition_point(|it| it.moved.sequence <= last_arrival);
    if arrived > 0 {
        return Ok(Sent::Stored(arrived));
    }
    let topic = &target.topic;
    let mut reservation = Reservation::new(topic.state().admission());
    let mut messages = routed_moves.iter().map(|it| repack(group, it, target));
    let first = messages.next().expect("there is a move to send");
    let admitted = {
        let attempt = || reserve(&topic.state(), &first, &mut reservation);
        let admitting = admission::attempt_until_admitted(topic, Wait::Always, attempt);
        // Wait only briefly, because the group may be given another target in the meantime.
        match select(
            pin!(admitting),
            pin!(topic.broker().shared().sleep(RETRY_INTERVAL)),
        )
        .await
        {
            Either::Left((admitted, _)) => admitted,
            Either::Right(_) => return Ok(Sent::Stored(0)),
        }
    };
    match admitted {
        // Skip it. Otherwise it would block the exchange's other topics, and every later dead
        // letter, forever.
        Err(error)
            if error.kind() == ErrorKind::TooLarge
                && routed_moves[0].dead_letter_route.is_some() =>
        {
            tracing::warn!(%error, topic = group.topic().name(), "a dead letter is too large for one of its targets");
            return Ok(Sent::TooLarge);
        }
        admitted => admitted?,
    }
    let rest = messages.take_while(|it| reserve(&topic.state(), it, &mut reservation).is_ok());
    let mut packed = Vec::new();
    let mut count = 0;
    for message in std::iter::once(first).chain(rest) {
        pack_in_steps(&message, &mut packed).await;
        count += 1;
        yield_if_due().await;
    }
    let last = MoveId {
        source: origin,
        sequence: routed_moves[count - 1].moved.sequence,
    };
    let packed = Bytes::from(packed.into_boxed_slice());
    target
        .handle
        .call(operation::AcceptMoves {
            audience: target.audience,
            last,
            packed,
        })
        .await?;
    Ok(Sent::Stored(count))
}

/// The sequence number of the last move that the target's topic has had from `origin`.
///
/// The partition that a source's dead letters go to changes when the topic gains partitions. So this also asks
/// each one that it would have used while the topic had fewer.
async fn last_arrival(
    target: &MoveTarget,
    origin: MoveSource,
    moved: &Move,
) -> Result<MoveSequence> {
    let (_, source_index) = origin;
    let mut indexes = BTreeSet::from([target.handle.id().index]);
    if moved.cause.makes_dead_letter() {
        let partitions = target.topic.shared_config().partitions;
        indexes.extend((1..=partitions).map(|count| source_index % count));
    }
    let asking = indexes.into_iter().map(async |index| {
        let handle = target.topic.handle(index)?;
        handle
            .call(operation::GetLastArrival { source: origin })
            .await
    });
    let arrivals = try_join_all(asking).await?;
    Ok(arrivals.into_iter().max().expect("one partition is asked"))
}

fn reserve(
    state: &TopicState,
    message: &Packing<'_>,
    reservation: &mut Reservation,
) -> Result<(), Refusal> {
    let config = &*state.record.config;
    let admission = state.admission();
    let bytes = message.packed_bytes();
    let need = admission::credit_to_store(config, admission, bytes)?;
    match admission::check_budget(admission, bytes) {
        Ok(()) => reservation.add(config, need, bytes),
        // The message was stored under a larger budget and can never fit in this one. Let one such
        // message at a time exceed the budget. Its size triggers a checkpoint, which frees the
        // memory again.
        Err(_) if config.is_durable() => reservation
            .add(config, need, 1)
            .map(|()| reservation.overdraw(bytes - 1)),
        Err(error) => Err(Refusal::Final(error)),
    }
}

/// Builds the message that the target stores. It keeps its id, and loses its delay, time to live
/// and producer sequence number. A transferred one keeps what is left of the first two, and any
/// record of its failure.
fn repack<'a>(
    group: &Group,
    RoutedMove {
        moved,
        dead_letter_route,
    }: &'a RoutedMove,
    target: &MoveTarget,
) -> Packing<'a> {
    let message = &moved.message;
    let reason = failure(&moved.cause).map(|(_, reason)| reason.to_owned());
    let dead_letter = reason.map(|reason| {
        let mut encoded = Vec::new();
        DeadLetter {
            source: group.topic().name().to_owned(),
            group: group.name().to_owned(),
            reason,
            attempts: moved.attempts,
            first_attempt_at: moved.first_attempt_at.map(Into::into),
            dead_lettered_at: moved.decided_at.into(),
            home: (message.partition, group.id()),
        }
        .put(&mut encoded);
        encoded
    });
    let origin = Some(message.origin());
    let dead_letter = dead_letter.as_deref();
    let mut attributes = Attributes {
        origin,
        dead_letter,
        audience: target.audience,
        delay_ms: None,
        ttl_ms: None,
        sequence: None,
        ..message.attributes()
    };
    if is_transfer(moved) {
        let before = message.attributes();
        let now = group.topic().broker().shared().clock.wall_time();
        (attributes.delay_ms, attributes.ttl_ms) = message.remaining_delay_and_ttl(now);
        // A publish would be refused, but a move must succeed.
        if message.ordering_key().is_some() && !target.topic.shared_config().allows_ttl_with_key() {
            attributes.ttl_ms = None;
        }
        attributes.dead_letter = before.dead_letter;
        let schemas = &target.topic.state().record.schemas;
        let newest = schemas.kept().last().map(|it| it.number());
        attributes.schema_version = newest.or(before.schema_version);
    }
    let mut history = Vec::new();
    if let Some(DeadLetterRoute { via, deaths, .. }) = dead_letter_route {
        deaths.put(&mut history);
        attributes.exchange = Some(&*via.exchange);
        attributes.routing_key = Some(&*via.routing_key);
        attributes.deaths = Some(&history);
    }
    message.packed().repack(&attributes)
}
