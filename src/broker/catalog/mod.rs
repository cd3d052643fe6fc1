//! The catalog: the topics, groups, exchanges, schemas, policies and tasks that exist, and their settings.
//!
//! Any thread reads it through a [`CatalogHandle`], as a snapshot and with no lock. One task, the
//! [`CatalogWriter`], makes every change. A standby has no writer, and follows the primary's.

mod clock;
mod exchanges;
mod follower;
mod installer;
mod memory;
mod plan;
mod policies;
mod schemas;
mod writer;

use std::pin::pin;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::{Either, select};

pub use self::clock::ClockWatcher;
use self::exchanges::ExchangeRequest;
pub use self::exchanges::{ExchangeDeclaration, check_binding, check_config as check_exchange};
pub use self::follower::{follow, follow_all};
pub use self::installer::Installer;
#[cfg(feature = "server")]
pub use self::memory::check_memory;
pub use self::memory::topic_bytes;
pub use self::plan::ChangePlanner;
pub use self::policies::{Overridden, apply_policy, check_in_effect, plan as plan_policies};
pub use self::schemas::SchemaChange;
pub use self::writer::{CatalogLog, CatalogStore, CatalogWriter, FileWork, WriterState};
use super::access::Access;
use super::directory::{Directory, Key, TopicCell};
use crate::model::config::{GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::ids::{GroupId, TopicId};
use crate::model::policy::PolicyRecord;
use crate::model::rights::Right;
use crate::model::task::TaskRecord;
#[cfg(all(feature = "schemas", feature = "server"))]
use crate::schema::registry::RegistryChange;
use crate::shard::Shared;
use crate::storage::Generation;

/// Makes new settings of the current ones, or of none.
pub type Edit<T> = Box<dyn FnOnce(Option<T>) -> Result<T> + Send>;

/// What a caller wants a topic to become.
pub enum Declaration {
    Topic(Edit<TopicConfig>),
    Queue(Edit<QueueConfig>),
    Group {
        name: Arc<str>,
        existing: Option<GroupId>,
        edit: Edit<GroupConfig>,
    },
    /// A topic and any of its groups, in one change.
    WithGroups(Edit<TopicConfig>, Vec<(Arc<str>, Edit<GroupConfig>)>),
    Schemas(SchemaChange),
    /// A group that is only a stored position. An ordinary group of that name becomes one.
    #[cfg(feature = "server")]
    Position(Arc<str>),
    /// Deletes such a group, unless a partition has a position for it.
    #[cfg(feature = "server")]
    NoUnusedPosition(GroupId),
    NoGroup(GroupId),
    NoTopic,
}

pub struct CatalogHandle {
    shared: Arc<Shared>,
    directory: ArcSwap<Directory>,
    requests: flume::Sender<CatalogRequest>,
}

/// The catalog does not change until this is dropped.
pub struct Paused {
    pub generation: Generation,
    pub file_bytes: u64,
    _resume: flume::Sender<()>,
}

enum CatalogRequest {
    Topic(TopicChange, flume::Sender<Result<Arc<TopicCell>>>),
    Exchange(ExchangeRequest),
    Policies(Vec<PolicyRecord>, flume::Sender<Result<()>>),
    Task(Box<TaskRecord>, flume::Sender<Result<Arc<TaskRecord>>>),
    #[cfg(all(feature = "schemas", feature = "server"))]
    Registry(RegistryChange, flume::Sender<Result<()>>),
    Pause(flume::Sender<Paused>),
}

pub struct TopicChange {
    pub key: Key,
    /// The topic that the caller has a handle to. One made since under the same name is not meant.
    pub existing: Option<TopicId>,
    pub declaration: Declaration,
    pub access: Access,
}

impl CatalogHandle {
    /// A brief look, which writes no shared count. It must not be held across an await.
    #[inline]
    pub fn snapshot(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    pub fn snapshot_owned(&self) -> Arc<Directory> {
        self.directory.load_full()
    }

    /// Returns once the change is durable and in effect.
    pub async fn declare(
        &self,
        access: &Access,
        name: &str,
        existing: Option<TopicId>,
        declaration: Declaration,
    ) -> Result<Arc<TopicCell>> {
        access.require(Right::Admin, name)?;
        let change = TopicChange {
            key: (access.namespace().clone(), name.into()),
            existing,
            declaration,
            access: access.clone(),
        };
        self.ask(|reply| CatalogRequest::Topic(change, reply)).await
    }

    /// Returns whether anything changed.
    pub async fn declare_exchange(
        &self,
        access: &Access,
        name: &str,
        declaration: ExchangeDeclaration,
    ) -> Result<bool> {
        match &declaration {
            ExchangeDeclaration::Binding(binding) => access.require_to_bind(name, binding)?,
            ExchangeDeclaration::NoBinding(binding) => access.require_to_unbind(name, binding)?,
            _ => access.require(Right::Admin, name)?,
        }
        let key = (access.namespace().clone(), name.into());
        self.ask(|reply| {
            CatalogRequest::Exchange(ExchangeRequest {
                key,
                declaration,
                reply,
            })
        })
        .await
    }

    /// Makes all of the changes or none. The caller has checked the rights.
    pub async fn change_policies(&self, changes: Vec<PolicyRecord>) -> Result<()> {
        self.ask(|reply| CatalogRequest::Policies(changes, reply))
            .await
    }

    /// The caller has checked the rights.
    #[cfg(all(feature = "schemas", feature = "server"))]
    pub async fn change_registry(&self, change: RegistryChange) -> Result<()> {
        self.ask(|reply| CatalogRequest::Registry(change, reply))
            .await
    }

    /// Adds a task that has not ended, and gives it its id. Otherwise it ends the task with that id,
    /// unless that has ended already. Returns the task as it is stored.
    pub async fn put_task(&self, task: TaskRecord) -> Result<Arc<TaskRecord>> {
        self.ask(|reply| CatalogRequest::Task(task.into(), reply))
            .await
    }

    /// Waits for the changes under way to take effect, and holds back the rest.
    pub async fn pause(&self) -> Result<Paused> {
        let (reply, answer) = flume::bounded(1);
        self.requests.send(CatalogRequest::Pause(reply)).ok();
        let paused = answer.recv_async().await;
        paused.map_err(|_| self.shared.stop_reason())
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(flume::Sender<Result<T>>) -> CatalogRequest,
    ) -> Result<T> {
        let (reply, answer) = flume::bounded(1);
        self.requests.send(request(reply)).ok();
        match select(answer.recv_async(), pin!(self.shared.stopping())).await {
            Either::Left((Ok(outcome), _)) => outcome,
            _ => Err(self.shared.stop_reason()),
        }
    }
}
