//! An authenticated connection. It passes each request to its handler, and sends the responses in
//! order.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, select};
use futures_util::{StreamExt, stream};

use super::error::{ErrorCode, KafkaError, KafkaResult};
use super::input::RequestReader;
use super::login::{Login, malformed};
use super::produce::RejectedBatches;
use super::wire::fields::{ByPartition, ResponseWriter, TopicRef};
use super::wire::request::{AdminRequest, GroupRequest, Request, RequestHeader};
use crate::broker::{Broker, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::{self, MAX_BATCH_BYTES, MAX_NAME_BYTES};
use crate::runtime::Signal;
use crate::server::context::ShardContext;
use crate::server::memory::{Charge, Pool};
use crate::server::output::Output;
use crate::server::supervisor::Supervisor;
use crate::shard::yield_if_due;

/// How many partitions a request handles at once when each needs little memory. That many offset
/// commits share a sync.
pub const CONCURRENT_PARTITIONS: usize = 1024;
/// The longest topic name, which is that of a group's default dead-letter queue.
const LONGEST_NAME_BYTES: usize = 2 * MAX_NAME_BYTES + 5;
/// The largest request that is not a produce.
const MAX_CONTROL_BYTES: usize = 4 << 20;
/// The most produces that wait for their syncs.
const MAX_UNANSWERED: usize = 256;
/// About what each topic and each batch of such a produce takes meanwhile.
const PENDING_ENTRY_BYTES: usize = 128;
/// Kafka's default. Clients close a connection after nine idle minutes, so they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How many requests are handled before yielding to the shard's other tasks.
const YIELD_REQUESTS: u32 = 32;

/// The response to a produce, or `None` with `acks=0`. An error ends the connection.
pub type PendingProduce = LocalBoxFuture<'static, Result<Option<ResponseWriter>>>;

pub struct Session {
    pub context: Rc<ShardContext>,
    pub broker: Broker,
    pub supervisor: Rc<Supervisor>,
    pub rejected_batches: RejectedBatches,
    /// Whether it has been a member of a consumer group, and is not just a tool that asks about one.
    is_member: Cell<bool>,
    unanswered: Cell<usize>,
    answered: Signal,
}

impl Session {
    pub fn new(supervisor: &Rc<Supervisor>, broker: Broker) -> Self {
        supervisor.activity.note_login(&broker);
        Self {
            context: supervisor.context.clone(),
            broker,
            supervisor: supervisor.clone(),
            rejected_batches: RejectedBatches::default(),
            is_member: Cell::new(false),
            unanswered: Cell::new(0),
            answered: Signal::default(),
        }
    }

    pub async fn run(&self, input: &mut RequestReader, output: &Output) -> Result<()> {
        let (pending, produces) = flume::unbounded::<(PendingProduce, Charge)>();
        let reading = async {
            let outcome = self.read(input, output, &pending).await;
            self.wait_for_produces(0).await;
            outcome
        };
        let answering = async {
            while let Ok((produce, _charge)) = produces.recv_async().await {
                produce
                    .await?
                    .into_iter()
                    .for_each(|out| output.push_frame(out.into_frame()));
                self.unanswered.update(|count| count - 1);
                self.answered.raise();
            }
            Ok(())
        };
        select(pin!(reading), pin!(answering))
            .await
            .factor_first()
            .0
    }

    async fn wait_for_produces(&self, count: usize) {
        while self.unanswered.get() > count {
            self.answered.raised().await;
        }
    }

    async fn read(
        &self,
        input: &mut RequestReader,
        output: &Output,
        pending: &flume::Sender<(PendingProduce, Charge)>,
    ) -> Result<()> {
        let context = &self.context;
        let mut login = Login::default();
        loop {
            for _ in 0..YIELD_REQUESTS {
                let next = async {
                    output.await_writable().await;
                    output.await_not_backed_up().await;
                    input.next(context, MAX_BATCH_BYTES).await
                };
                let next = context
                    .wait(
                        IDLE_TIMEOUT.max(context.connection_policy.idle_timeout),
                        next,
                    )
                    .await;
                let Some(frame) = next
                    .transpose()?
                    .flatten()
                    .filter(|_| !context.is_stopping())
                else {
                    return Ok(());
                };
                let is_produce = frame.starts_with(&[0, 0]) && !login.awaits_token();
                limits::check_size(
                    "the request",
                    if is_produce { 0 } else { frame.len() },
                    MAX_CONTROL_BYTES,
                )?;
                self.wait_for_produces(if is_produce { MAX_UNANSWERED } else { 0 })
                    .await;
                if !login.answer(&self.supervisor, frame, output).await? {
                    self.handle(
                        RequestHeader::parse(frame).map_err(malformed)?,
                        output,
                        pending,
                    )
                    .await?;
                }
            }
            context.host.yield_now().await;
        }
    }

    async fn handle(
        &self,
        head: RequestHeader<'_>,
        output: &Output,
        pending: &flume::Sender<(PendingProduce, Charge)>,
    ) -> Result<()> {
        let RequestHeader { key, version, .. } = head;
        let unknown = || {
            Error::new(
                ErrorKind::Unsupported,
                format!("API {key} is not supported in version {version}"),
            )
        };
        let mut out = head.response();
        match head
            .request(head.api.ok_or_else(unknown)?)
            .map_err(malformed)?
        {
            Request::Produce(produce) => {
                let bytes = (produce.batches.iter())
                    .map(|(name, batches)| name.len() + (1 + batches.len()) * PENDING_ENTRY_BYTES)
                    .sum();
                let mut charge = self.supervisor.account.charge(Pool::State);
                if !charge.try_cover(bytes) {
                    self.wait_for_produces(0).await;
                    charge.set(bytes);
                }
                let response = self.produce(produce, out).await;
                pending.send((response, charge)).ok();
                self.unanswered.update(|count| count + 1);
            }
            request => {
                Box::pin(self.answer(request, head.client_id, &mut out)).await;
                output.push_frame(out.into_frame());
            }
        }
        Ok(())
    }

    async fn answer(&self, request: Request<'_>, client_id: &str, out: &mut ResponseWriter) {
        match request {
            Request::Metadata { topics, may_create } => {
                self.metadata(topics, may_create, out).await
            }
            Request::FindCoordinator { kind, keys } => self.find_coordinator(kind, keys, out),
            Request::Fetch(fetch) => self.fetch(fetch, out).await,
            Request::ListOffsets { isolation, wanted } => {
                self.list_offsets(isolation, wanted, out).await
            }
            Request::Group(request) => Box::pin(self.answer_group(request, client_id, out)).await,
            Request::Transaction(request) => {
                Box::pin(self.answer_transactional(request, out)).await
            }
            Request::Admin(request) => Box::pin(self.answer_admin(request, out)).await,
            Request::ApiVersions
            | Request::SaslHandshake { .. }
            | Request::SaslAuthenticate { .. }
            | Request::Produce(_) => {
                unreachable!("it has been answered")
            }
        }
    }

    async fn answer_group(
        &self,
        request: GroupRequest<'_>,
        client_id: &str,
        out: &mut ResponseWriter,
    ) {
        if matches!(
            request,
            GroupRequest::Sync { .. } | GroupRequest::ConsumerHeartbeat(_)
        ) {
            self.is_member.set(true);
        }
        match request {
            GroupRequest::Join(join) => self.join(join, client_id, out).await,
            GroupRequest::Sync {
                member,
                assignments,
            } => self.sync(member, assignments, out).await,
            GroupRequest::Heartbeat(member) => self.heartbeat(member, out).await,
            GroupRequest::Leave { group, members } => self.leave(group, members, out).await,
            GroupRequest::ConsumerHeartbeat(it) => {
                self.consumer_heartbeat(it, client_id, out).await
            }
            GroupRequest::CommitOffsets { member, offsets } => {
                self.commit(member, offsets, out).await
            }
            GroupRequest::FetchOffsets {
                queries,
                needs_stable,
            } => self.committed(queries, needs_stable, out).await,
            GroupRequest::DeleteOffsets { group, partitions } => {
                self.delete_offsets(group, partitions, out).await
            }
            GroupRequest::List { states, types } => self.list_groups(&states, &types, out).await,
            GroupRequest::Describe(groups) => self.describe_groups(groups, out).await,
            GroupRequest::DescribeConsumers(groups) => {
                self.describe_consumer_groups(groups, out).await
            }
            GroupRequest::Delete(groups) => self.delete_groups(groups, out).await,
        }
    }

    async fn answer_admin(&self, request: AdminRequest<'_>, out: &mut ResponseWriter) {
        match request {
            AdminRequest::CreateTopics { topics, is_dry_run } => {
                self.create_topics(topics, is_dry_run, out).await
            }
            AdminRequest::DeleteTopics(topics) => self.delete_topics(topics, out).await,
            AdminRequest::CreatePartitions { counts, is_dry_run } => {
                self.create_partitions(counts, is_dry_run, out).await
            }
            AdminRequest::DeleteRecords(ends) => self.delete_records(ends, out).await,
            AdminRequest::DescribeConfigs(wanted) => self.describe_configs(wanted, out).await,
            AdminRequest::AlterConfigs(request) => self.alter_configs(request, out).await,
            AdminRequest::DescribeLogDirs(wanted) => self.describe_log_dirs(wanted, out).await,
            AdminRequest::DescribeCluster { endpoint_type } => {
                self.describe_cluster(endpoint_type, out)
            }
        }
    }

    /// Counts a member that stores or asks for an offset among the consumers of that engine group.
    pub fn note_offset_use(&self, topic: &Topic, group: &str) {
        if self.is_member.get()
            && let Ok(group) = topic.open_group(group)
        {
            self.supervisor.activity.note_poll(topic, Some(&group));
        }
    }

    /// The error has no message, because that would repeat the topic's name for every partition.
    pub fn topic(&self, topic: TopicRef<'_>) -> KafkaResult<Topic> {
        match topic {
            TopicRef::Name(name) if name.len() > LONGEST_NAME_BYTES => {
                Err(ErrorCode::UnknownTopicOrPartition.into())
            }
            TopicRef::Name(name) => {
                (self.broker.open_topic(name)).map_err(|error| KafkaError::from(error).code.into())
            }
            TopicRef::Id(id) => (id.topic().and_then(|id| self.broker.topic_by_id(id)))
                .ok_or(ErrorCode::UnknownTopicId.into()),
        }
    }

    pub fn partition(&self, topic: TopicRef<'_>, index: i32) -> KafkaResult<(Topic, u32)> {
        let topic = self.topic(topic)?;
        let index = u32::try_from(index)
            .ok()
            .filter(|index| *index < topic.layout().0);
        index
            .map(|index| (topic, index))
            .ok_or(ErrorCode::UnknownTopicOrPartition.into())
    }

    /// Runs `work` for each partition that a request names, up to `at_once` at a time. A partition
    /// that is named twice gets an error the second time.
    pub async fn for_partitions<'a, Name: Copy + Into<TopicRef<'a>>, T: Copy, U>(
        &self,
        topics: &ByPartition<Name, T>,
        at_once: usize,
        work: impl AsyncFn(Topic, u32, T) -> KafkaResult<U>,
    ) -> ByPartition<Name, KafkaResult<U>> {
        let mut seen = BTreeSet::new();
        let work = &work;
        let entries = topics
            .iter()
            .flat_map(|(name, partitions)| partitions.iter().map(move |entry| (*name, *entry)));
        let calls = entries.map(|(name, (index, item))| {
            let found = self
                .partition(name.into(), index)
                .and_then(|(topic, index)| match seen.insert((topic.id(), index)) {
                    true => Ok((topic, index)),
                    false => Err(ErrorCode::InvalidRequest.into()),
                });
            async move {
                (
                    index,
                    async { found.map(|(topic, index)| work(topic, index, item))?.await }.await,
                )
            }
        });
        let mut results = stream::iter(calls).buffered(at_once);
        let mut outcomes = Vec::new();
        while let Some(outcome) = results.next().await {
            outcomes.push(outcome);
            yield_if_due().await;
        }
        let mut outcomes = outcomes.into_iter();
        topics
            .iter()
            .map(|(name, partitions)| (*name, outcomes.by_ref().take(partitions.len()).collect()))
            .collect()
    }
}
