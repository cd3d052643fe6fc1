//! Makes the changes of a plan, each after those that it depends on.

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::broker::{Broker, Declaration, Exchange, Group, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::Binding;
use crate::model::policy::PolicyRecord;
use crate::model::schema::SchemaVersion;
use crate::server::admin::patch::Patch;

/// So many share one sync of the catalog.
const CONCURRENT_CHANGES: usize = 256;

/// Each has a handle in its namespace, and a name.
#[derive(Default)]
pub struct Steps {
    pub(super) topics: Vec<(Broker, String, Declaration)>,
    pub(super) schemas: Vec<(Broker, String, SchemaVersion)>,
    pub(super) exchanges: Vec<(Broker, String, Patch)>,
    pub(super) bindings: Vec<(Broker, String, Binding)>,
    pub(super) deletions: Vec<Deletion>,
    policies: Option<(Broker, Vec<PolicyRecord>)>,
}

pub(super) enum Deletion {
    Topic(Topic),
    Group(Group),
    Exchange(Exchange),
    Binding(Exchange, Binding),
}

impl Steps {
    pub(super) fn add_policy(&mut self, caller: &Broker, change: PolicyRecord) {
        let (_, changes) = (self.policies).get_or_insert_with(|| (caller.clone(), Vec::new()));
        changes.push(change);
    }

    pub(super) fn policies(&self) -> &[PolicyRecord] {
        self.policies.as_ref().map_or(&[], |(_, changes)| changes)
    }

    pub async fn run(self) -> Result<()> {
        self.run_in_order().await.map_err(|error| {
            let advice =
                "some changes may have been made; apply the definitions again to make the remaining changes";
            Error::new(error.kind(), format!("{error}; {advice}"))
        })
    }

    async fn run_in_order(self) -> Result<()> {
        for_all(self.topics, async |(broker, name, declaration)| {
            broker.declare(&name, None, declaration).await.map(drop)
        })
        .await?;
        if let Some((caller, changes)) = self.policies {
            caller.change_policies(changes).await?;
        }
        for (broker, name, SchemaVersion { version, schema }) in self.schemas {
            broker
                .open_topic(&name)?
                .add_schema_as(Some(version), schema)
                .await?;
        }
        for_all(self.exchanges, async |(broker, name, patch)| {
            let edit = move |current| patch.edit_exchange(current);
            Exchange::declare(&broker, &name, edit).await.map(drop)
        })
        .await?;
        for_all(self.bindings, async |(broker, name, binding)| {
            broker
                .open_exchange(&name)?
                .bind_async(binding)
                .await
                .map(drop)
        })
        .await?;
        for_all(self.deletions, Deletion::run).await
    }
}

impl Deletion {
    /// An exchange that is deleted with its last binding may be gone already.
    async fn run(self) -> Result<()> {
        let outcome = match self {
            Self::Topic(topic) => topic.delete_async().await,
            Self::Group(group) => group.delete_async().await,
            Self::Exchange(exchange) => exchange.delete_async().await,
            Self::Binding(exchange, binding) => exchange.unbind_async(binding).await.map(drop),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

async fn for_all<T>(steps: Vec<T>, run: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    let running = stream::iter(steps).map(|step| run(step));
    running
        .buffer_unordered(CONCURRENT_CHANGES)
        .try_collect()
        .await
}
