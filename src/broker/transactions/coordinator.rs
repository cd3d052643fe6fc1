//! The steps of one transaction, as its coordinating partition sees them.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::ownership::{self, Scope};
use super::pledging;
use crate::broker::Broker;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::MessageId;
use crate::model::outcome::Appended;
use crate::model::rights::Right;
use crate::model::transaction::Transaction;
use crate::partition::{Attempt, Case, CaseKey, Party, Stage, TransactionKey};
use crate::shard::{Call, Need, Port};

/// A client cannot name it, since a control character is allowed in no name.
pub const NAMESPACE: &str = "\0";
const TOPIC: &str = "transactions";
const PARTITIONS: u32 = 8;
/// Starts the key of a transaction that has no id, for the same reason.
const NO_ID: char = '\0';

const SYNCED: Call = Call { group: None, recalls: false, need: Need::Synced };

#[derive(Clone)]
pub struct Coordinator {
    /// In the transaction's name space.
    pub broker: Broker,
    /// The caller's own, until [`Self::with_case`] has found which transaction is meant.
    pub key: CaseKey,
    scope: Scope,
    port: Arc<Port>,
    attempt: Attempt,
}

/// Every coordinating partition. There is none before the first transaction.
pub fn ports(broker: &Broker) -> Vec<Arc<Port>> {
    broker.internal().open_topic(TOPIC).map(|topic| topic.state().ports.to_vec()).unwrap_or_default()
}

pub fn id_in(key: &CaseKey) -> Option<&str> {
    Some(key.id.as_str()).filter(|id| !id.starts_with(NO_ID))
}

impl Coordinator {
    pub async fn of(broker: &Broker, id: Option<&str>, scope: Scope) -> Result<Self> {
        let may_decide = !matches!(scope, Scope::Own) && broker.require_somewhere(Right::Admin).is_ok();
        if !may_decide && broker.require_somewhere(Right::Consume).is_err() {
            broker.require_somewhere(Right::Publish)?;
        }
        let topic = broker.internal().topic_async(TOPIC, TopicConfig::default().partitions(PARTITIONS)).await?;
        let attempt @ Attempt { epoch, serial } = broker.core.transactions.next_attempt(broker.epoch());
        let owner = id.map(|_| ownership::owner_name(broker).to_owned());
        let id = id.map_or_else(|| format!("{NO_ID}{}-{serial}", epoch.0), str::to_owned);
        // The hash is part of the format on disk.
        let port = topic.port(crc_fast::crc32_iscsi(id.as_bytes()) % PARTITIONS)?;
        let key = Arc::new(TransactionKey { namespace: broker.namespace.to_string(), id, owner });
        Ok(Self { broker: broker.borrowed(), key, scope, port, attempt })
    }

    pub fn at(broker: &Broker, port: Arc<Port>, key: CaseKey) -> Self {
        Self {
            broker: broker.within(&key.namespace),
            key,
            scope: Scope::Exact,
            port,
            attempt: broker.core.transactions.next_attempt(broker.epoch()),
        }
    }

    /// Runs `work` on the id's case, with no one else at work on it. It runs on a shard, so that no caller can leave
    /// it half done.
    pub fn with_case<T, W>(mut self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(Self, Option<Arc<Case>>) -> Result<T> + Send + 'static,
    {
        self.broker.shared().clone().run(self.port.shard(), move |_| async move {
            let port = self.port.clone();
            let Self { broker: caller, key: own, scope, .. } = self.clone();
            let entering = port.call(Call::default(), move |partition, _| {
                match ownership::resolve(&caller, &own, &scope, partition.cases_with_id(&own)) {
                    Ok(key) => partition.enter_case(&key).map(|known| Ok((key, known))),
                    Err(error) => Ok(Err(error)),
                }
            });
            let (leaving, known) = entering.await??;
            self.key = leaving.clone();
            let allowed = known.as_ref().map_or(Ok(()), |case| ownership::require_sight(&self.broker, case));
            let outcome = async {
                allowed?;
                work(self, known).await
            }
            .await;
            port.tell(Call::default(), move |partition, _| partition.leave_case(&leaving)).await.ok();
            // Whoever waits to enter has had its try in that same visit, and perhaps too early.
            port.ring();
            outcome
        })
    }

    /// A case with no parties. It fails if there is no memory to remember one more id.
    pub fn blank_case(&self) -> Result<Arc<Case>> {
        if id_in(&self.key).is_some() && !self.port.gate.has_memory_for(0) {
            let advice =
                "there is no memory to remember another transaction's id; try again shortly, or raise the budget";
            return Err(Error::new(ErrorKind::Full, advice));
        }
        let (parties, holders, since, decided_by) = Default::default();
        let stage = Stage::Decided { commits: false };
        Ok(Arc::new(Case { key: self.key.clone(), attempt: self.attempt, parties, holders, stage, since, decided_by }))
    }

    /// The first phase: every party pledges, and the case is opened at `stage`.
    pub async fn open(&self, transaction: Transaction, stage: Stage) -> Result<Arc<Case>> {
        let blank = self.blank_case()?;
        let (parties, holders) = pledging::pledge(&self.broker, self.attempt, transaction).await?;
        self.advance(&Case { parties, holders, ..Case::clone(&blank) }, stage).await
    }

    pub async fn advance(&self, case: &Case, stage: Stage) -> Result<Arc<Case>> {
        let case = Arc::new(Case { stage, since: self.broker.shared().clock.reading(), ..case.clone() });
        self.file(&case, SYNCED).await.map(|()| case)
    }

    pub fn file(&self, case: &Arc<Case>, call: Call) -> impl Future<Output = Result<()>> + use<> {
        let case = case.clone();
        self.port.tell(call, move |partition, now| partition.file_case(case.clone(), now))
    }

    /// The second phase, if the case has been decided and is not yet closed. It may be repeated after a crash.
    pub async fn carry_out(&self, case: Arc<Case>) -> Result<Arc<Case>> {
        let Stage::Decided { commits } = case.stage else { return Ok(case) };
        let (attempt, has_id) = (case.attempt, id_in(&self.key).is_some());
        let ports = Vec::from_iter(case.parties.iter().map(|party| self.port_of(party)));
        let conclude = async |port: &Option<Arc<Port>>| {
            let Some(port) = port else { return Ok(None) };
            let concluded = match commits {
                true => port.call(SYNCED, move |partition, now| Ok(partition.keep_pledge(attempt, has_id, now))).await,
                false => pledging::withdraw(port, attempt).await.map(|()| None),
            };
            concluded.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
        };
        let appended = try_join_all(ports.iter().map(conclude)).await?;
        let results = if commits { results(&case.holders, &appended) } else { Vec::new() };
        let closed = Arc::new(Case {
            stage: Stage::Closed { commits, results },
            since: self.broker.shared().clock.reading(),
            ..Case::clone(&case)
        });
        if has_id {
            // The parties remember where their messages went until this is synced, so the caller need not wait for it.
            let filed = self.file(&closed, SYNCED);
            drop(self.broker.shared().run(self.port.shard(), move |_| async move {
                filed.await?;
                Ok(join_all(ports.iter().flatten().map(|port| pledging::withdraw(port, attempt))).await)
            }));
        } else {
            drop(self.port.tell(Call::default(), move |partition, now| partition.drop_case(case.key.clone(), now)));
        }
        Ok(closed)
    }

    /// `None` if its topic has been deleted.
    fn port_of(&self, Party { topic, partition, .. }: &Party) -> Option<Arc<Port>> {
        self.broker
            .unrestricted()
            .open_topic(topic)
            .ok()?
            .port(partition.index)
            .ok()
            .filter(|port| port.id() == *partition)
    }
}

/// Puts the parties' outcomes back in the order of the messages.
fn results(holders: &[u32], appended: &[Option<Appended>]) -> Vec<Option<(MessageId, bool)>> {
    let mut places = vec![0..; appended.len()];
    let result = |holder: &u32| {
        let place = places.get_mut(*holder as usize)?.next()?;
        appended[*holder as usize].as_ref()?.published(place).ok().map(|it| (it.id, it.duplicate))
    };
    holders.iter().map(result).collect()
}
