//! The coordinator of transactional producers, whose transactions last over many calls.
//!
//! An id has one record, with its current epoch and the participants of its open transaction. Each
//! call runs under that record's lock.
//!
//! 1. **Start** ([`TransactionalId::start`]) aborts what is open, and gives out the next epoch.
//! 2. **Enlist** ([`TransactionalId::enlist`]) syncs the new participants, and then begins the
//!    transaction in them. So every open transaction is named by a record, and will end.
//! 3. **End** ([`TransactionalId::end`]) syncs the decision, which is the commit point. Then each
//!    participant syncs its end.
//!
//! An open transaction outlasts a crash or a failover, until its timeout. That aborts it and raises
//! the epoch, so its producer cannot go on as if nothing had been lost. One with a participant
//! that confirms before it syncs may have lost messages, so a start aborts it at once. So does
//! the first start after a restore.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::coordinator::{self, Coordinator};
use super::ownership::owner_name;
use crate::broker::{Broker, Topic};
use crate::model::config::{Durability, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::model::limits::{self, MAX_TRANSACTION_TIMEOUT_MS};
use crate::model::message::ProducerEpoch;
use crate::model::rights::Right;
use crate::model::time::Time;
use crate::partition::{
    Participant, ProducerPhase, ProducerState, Stage, TransactionKey, TransactionKeyRef,
    TransactionRecord,
};
use crate::shard::{PartitionHandle, ShardRef, operation};

pub const TOPIC: &str = "producers";
/// An id that has had no transaction for this long is forgotten.
const IDLE_MS: u64 = 7 * 86_400_000;
const MAX_ID_BYTES: usize = 4096;
/// A user may have this many ids in each coordinator partition even when memory is short, so that
/// one user's ids cannot lock out the others.
const RESERVED_IDS: usize = 16;
const MAX_PARTICIPANTS: usize = 32 << 10;
/// Kafka's epochs are signed, and a timeout needs one more.
const LAST_EPOCH: u16 = i16::MAX as u16 - 1;

/// An id belongs to the user who gives it, so no user can fence off another's producer.
pub struct TransactionalId {
    broker: Broker,
    key: TransactionKeyRef,
    partition: ShardRef<PartitionHandle>,
}

/// An id's record, while it is locked.
struct Locked {
    coordinator: Coordinator,
    state: ProducerState,
    participants: Vec<Participant>,
}

fn fenced() -> Error {
    let cause = "this producer is fenced off: its transaction has timed out, or a newer producer \
                 has the same transactional id";
    Error::new(ErrorKind::Stale, cause)
}

fn unknown() -> Error {
    Error::new(
        ErrorKind::NotFound,
        "the producer is not registered with this transactional id; start a new producer",
    )
}

impl TransactionalId {
    pub async fn open(broker: &Broker, id: &str) -> Result<Self> {
        let access = broker.access();
        (access.require_somewhere(Right::Consume))
            .or_else(|_| access.require_somewhere(Right::Publish))?;
        limits::check_range(
            "the transactional id's length",
            id.len() as u64,
            1,
            MAX_ID_BYTES as u64,
        )?;
        let config = TopicConfig::default().partitions(coordinator::PARTITIONS);
        let topic = broker.internal().topic_async(TOPIC, config).await?;
        let key = TransactionKey {
            namespace: access.namespace().to_string(),
            // No user's name has a control character.
            id: format!("{}\0{id}", owner_name(broker)),
            owner: None,
        };
        Ok(Self {
            broker: broker.unrestricted().for_shard_tasks(),
            partition: coordinator::partition_of(&topic, &key)?,
            key: Arc::new(key),
        })
    }

    fn coordinator(&self) -> Coordinator {
        Coordinator::for_key(&self.broker, self.partition.clone(), self.key.clone())
    }

    /// Runs `work` if `producer` is the id's current one.
    async fn as_current<W>(&self, producer: ProducerEpoch, work: W) -> Result<()>
    where
        W: AsyncFnOnce(Locked) -> Result<()> + Send + 'static,
    {
        let running = self
            .coordinator()
            .with_lock(async move |coordinator, known| {
                let mut locked =
                    Locked::of(coordinator, known.as_deref()).map_err(|_| unknown())?;
                locked.catch_up().await?;
                match locked.state.current {
                    current if current == producer => work(locked).await,
                    current if current.id == producer.id => Err(fenced()),
                    _ => Err(unknown()),
                }
            });
        running.await
    }

    /// Gives out the next epoch. A producer that says which it `was` gets one only if no other has
    /// taken the id since.
    pub async fn start(
        &self,
        timeout_ms: u64,
        was: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch> {
        limits::check_range(
            "the transaction's timeout in ms",
            timeout_ms,
            1,
            MAX_TRANSACTION_TIMEOUT_MS,
        )?;
        let running = self
            .coordinator()
            .with_lock(async move |coordinator, known| {
                let mut locked = match Locked::of(coordinator, known.as_deref()) {
                    Ok(locked) => locked,
                    Err(coordinator) => return Locked::create(*coordinator, timeout_ms).await,
                };
                locked.catch_up().await?;
                let ProducerState {
                    current, previous, ..
                } = locked.state;
                if was.is_some_and(|it| it != current && Some(it) != previous) {
                    return Err(fenced());
                }
                locked.state.previous = was;
                locked.state.timeout_ms = timeout_ms;
                if locked.state.phase == ProducerPhase::Open {
                    locked.state.current.epoch += 1;
                    locked.decide(false).await?;
                }
                locked.state.current = match locked.state.current {
                    ProducerEpoch { id, epoch } if epoch < LAST_EPOCH => ProducerEpoch {
                        id,
                        epoch: epoch + 1,
                    },
                    _ => locked.coordinator.new_producer(),
                };
                locked.become_idle(None);
                locked.store().await?;
                Ok(locked.state.current)
            });
        running.await
    }

    /// Adds partitions to the transaction, and opens that if need be. The caller must have checked
    /// its rights on them.
    pub async fn enlist(&self, producer: ProducerEpoch, partitions: &[(Topic, u32)]) -> Result<()> {
        let participant = |(topic, index): &(Topic, u32)| Participant {
            topic: topic.name().to_owned(),
            partition: PartitionId {
                topic: topic.id(),
                index: *index,
            },
            has_acks: false,
        };
        let wanted = Vec::from_iter(partitions.iter().map(participant));
        self.as_current(producer, async move |mut locked: Locked| {
            let mut known = BTreeSet::from_iter(locked.participants.iter().map(|it| it.partition));
            let new = Vec::from_iter(
                wanted
                    .iter()
                    .filter(|it| known.insert(it.partition))
                    .cloned(),
            );
            limits::check_range(
                "the transaction's partitions",
                known.len() as u64,
                0,
                MAX_PARTICIPANTS as u64,
            )?;
            let is_open = locked.state.phase == ProducerPhase::Open;
            if !is_open {
                locked.state.phase = ProducerPhase::Open;
                locked.state.due = locked.now().plus_ms(locked.state.timeout_ms);
            }
            if !is_open || !new.is_empty() {
                locked.participants.extend(new);
                locked.store().await?;
            }
            locked
                .tell(&wanted, operation::BeginTransaction { producer })
                .await
        })
        .await
    }

    /// A repeat of the last call succeeds too.
    pub async fn end(&self, producer: ProducerEpoch, commits: bool) -> Result<()> {
        self.as_current(producer, async move |mut locked: Locked| {
            match locked.state.phase {
                ProducerPhase::Open => locked.decide(commits).await,
                ProducerPhase::Idle { committed } if committed.unwrap_or(false) == commits => {
                    Ok(())
                }
                _ => Err(Error::new(
                    ErrorKind::Conflict,
                    "the producer has no open transaction",
                )),
            }
        })
        .await
    }
}

impl Locked {
    /// Gives the coordinator back if the id has no record.
    fn of(
        coordinator: Coordinator,
        known: Option<&TransactionRecord>,
    ) -> Result<Self, Box<Coordinator>> {
        match known.map(|it| (&it.stage, &it.participants)) {
            Some((Stage::Producer { state }, participants)) => Ok(Self {
                coordinator,
                state: state.clone(),
                participants: participants.clone(),
            }),
            _ => Err(Box::new(coordinator)),
        }
    }

    async fn create(coordinator: Coordinator, timeout_ms: u64) -> Result<ProducerEpoch> {
        if let Err(error) = coordinator.check_memory_for_id()
            && coordinator.count_owners_ids(RESERVED_IDS).await? == RESERVED_IDS
        {
            return Err(error);
        }
        let mut locked = Self {
            state: ProducerState {
                current: coordinator.new_producer(),
                previous: None,
                timeout_ms,
                phase: ProducerPhase::Open,
                due: Time::NEVER,
            },
            coordinator,
            participants: Vec::new(),
        };
        locked.become_idle(None);
        locked.store().await?;
        Ok(locked.state.current)
    }

    fn now(&self) -> Time {
        self.coordinator.broker().shared().now()
    }

    fn record(&self) -> TransactionRecord {
        TransactionRecord {
            participants: self.participants.clone(),
            stage: Stage::Producer {
                state: self.state.clone(),
            },
            ..self.coordinator.blank_record()
        }
    }

    async fn store(&self) -> Result<()> {
        self.coordinator
            .store_synced(Arc::new(self.record()))
            .await?;
        let timer = &self.coordinator.broker().transactions().check_backs;
        timer.fire_by(self.state.due);
        Ok(())
    }

    fn become_idle(&mut self, committed: Option<bool>) {
        self.participants.clear();
        self.state.phase = ProducerPhase::Idle { committed };
        self.state.due = self.now().plus_ms(IDLE_MS);
    }

    /// Finishes a transaction that is decided, and aborts one that has timed out.
    async fn catch_up(&mut self) -> Result<()> {
        match self.state.phase {
            ProducerPhase::Ending { commits } => self.finish(commits).await,
            ProducerPhase::Open if self.state.due <= self.now() => {
                self.state.previous = Some(self.state.current);
                self.state.current.epoch += 1;
                self.decide(false).await
            }
            _ => Ok(()),
        }
    }

    /// Those whose confirmed messages a crash may lose.
    fn unsynced_participants(&self) -> Vec<Participant> {
        let broker = self.coordinator.broker().unrestricted();
        let is_unsynced = |participant: &&Participant| {
            (broker.open_topic(&participant.topic))
                .is_ok_and(|topic| topic.shared_config().durability != Some(Durability::Fsync))
        };
        Vec::from_iter(self.participants.iter().filter(is_unsynced).cloned())
    }

    /// It keeps its timeout, so the timer finishes it if this call cannot.
    async fn decide(&mut self, commits: bool) -> Result<()> {
        if commits {
            let sync = operation::SyncTransaction {};
            self.tell(&self.unsynced_participants(), sync).await?;
        }
        self.state.phase = ProducerPhase::Ending { commits };
        self.store().await?;
        self.finish(commits).await
    }

    /// If a crash loses the idle record, the participants are only told again.
    async fn finish(&mut self, commits: bool) -> Result<()> {
        let producer = self.state.current.id;
        let end = operation::EndTransaction { producer, commits };
        self.tell(&self.participants, end).await?;
        self.become_idle(Some(commits));
        self.coordinator.store_unsynced(self.record()).await
    }

    /// It passes over topics that have been deleted.
    async fn tell<R>(&self, participants: &[Participant], request: R) -> Result<()>
    where
        R: operation::Request<Reply = ()> + Clone,
    {
        let handles = participants
            .iter()
            .filter_map(|it| self.coordinator.find(it));
        let outcomes = join_all(handles.map(|handle| handle.call(request.clone()))).await;
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        errors
            .find(|it| it.kind() != ErrorKind::NotFound)
            .map_or(Ok(()), Err)
    }
}

/// Called when a record's time has come.
pub async fn act_when_due(
    coordinator: Coordinator,
    known: Option<Arc<TransactionRecord>>,
) -> Result<()> {
    let Ok(mut locked) = Locked::of(coordinator, known.as_deref()) else {
        return Ok(());
    };
    match locked.state.phase {
        ProducerPhase::Idle { .. } if locked.state.due <= locked.now() => {
            locked.coordinator.drop_record().await
        }
        _ => locked.catch_up().await,
    }
}

/// For a start. It returns the work that takes each stored transaction up again.
pub async fn recover(broker: &Broker) -> Result<Vec<impl Future<Output = Result<()>> + use<>>> {
    let mut named = BTreeSet::new();
    let mut resuming = Vec::new();
    for handle in coordinator::partitions_of(broker, TOPIC) {
        let list_all = operation::ListOpenTransactions {
            first: TransactionKeyRef::default(),
            limit: usize::MAX,
        };
        for record in handle.call(list_all).await? {
            if let Stage::Producer { state } = &record.stage
                && !matches!(state.phase, ProducerPhase::Idle { .. })
            {
                named.extend(
                    record
                        .participants
                        .iter()
                        .map(|it| (it.partition, state.current.id)),
                );
                let coordinator = Coordinator::for_key(broker, handle.clone(), record.key.clone());
                resuming.push(coordinator.with_lock(resume));
            }
        }
    }
    // Only a repair or a restore can leave a transaction that no record names.
    let shared = broker.shared();
    for index in 0..shared.shard_count() {
        let mut open = shared
            .run(index, async |shard| Ok(shard.open_producers()))
            .await?;
        open.retain(|(handle, producer)| !named.contains(&(handle.id(), *producer)));
        let abort = |(handle, producer): (Arc<PartitionHandle>, u64)| {
            handle.call(operation::EndTransaction {
                producer,
                commits: false,
            })
        };
        try_join_all(open.into_iter().map(abort)).await?;
    }
    Ok(resuming)
}

async fn resume(coordinator: Coordinator, known: Option<Arc<TransactionRecord>>) -> Result<()> {
    let Ok(mut locked) = Locked::of(coordinator, known.as_deref()) else {
        return Ok(());
    };
    let is_restored = locked.coordinator.broker().boot().is_restored;
    let may_lack_messages = is_restored || !locked.unsynced_participants().is_empty();
    if locked.state.phase == ProducerPhase::Open && may_lack_messages {
        locked.state.due = locked.now();
    }
    locked.catch_up().await?;
    let producer = locked.state.current;
    locked
        .tell(
            &locked.participants,
            operation::BeginTransaction { producer },
        )
        .await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::rights::{Grant, Rights};

    #[test]
    fn user_who_fills_the_memory_with_ids_does_not_lock_out_another() {
        let broker = Broker::builder().memory_bytes(4 << 20).open().unwrap();
        let start = |user: &str, id: &str| {
            let grant = Grant {
                publish: vec!["*".into()],
                namespaces: vec!["*".into()],
                ..Grant::default()
            };
            let rights = Arc::new(Rights {
                user: user.into(),
                grants: vec![grant],
                ..Rights::default()
            });
            let started = broker
                .restricted(&rights)
                .transactional_producer(id, Duration::from_secs(60));
            started.map(drop).map_err(|error| error.kind())
        };
        let mut outcomes = (0..5000).map(|number| start("greedy", &format!("{number:4000}")));
        assert_eq!(outcomes.find(Result::is_err), Some(Err(ErrorKind::Full)));
        assert_eq!(start("modest", "orders"), Ok(()));
    }
}
