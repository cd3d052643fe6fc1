//! A topic's schemas: changing them, and the step that every publish takes through them.

use std::sync::Arc;

use futures_util::lock::Mutex;

use crate::blocking::blocking_forms;
use crate::broker::Topic;
use crate::broker::catalog::{Declaration, SchemaChange};
use crate::broker::directory::TopicState;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::message::Message;
use crate::model::packed::Packing;
use crate::model::rights::Right;
use crate::model::schema::{Schema, SchemaVersion};
use crate::schema::{Schemas, Version};

/// Comparing two schemas recurses through both. Only the pages that it reaches are ever mapped.
const STACK_BYTES: usize = 32 << 20;

impl TopicState {
    /// The message as this topic is to store it: checked against the limits and the schema, and
    /// stamped with the schema's version.
    #[inline(always)]
    pub fn pack<'a>(&self, message: &'a Message) -> Result<Packing<'a>> {
        let packing = Packing::of(message, || self.admission().shared.clock.wall_time())?;
        let options = message.options.as_deref();
        if message.key.is_some() && options.is_some_and(|it| it.ttl_ms.is_some()) {
            self.check_keys_may_expire()?;
        }
        let mut named = options.and_then(|options| options.schema_version);
        // An imported message's version is that of another topic's schema.
        if options.is_some_and(|options| options.imported.is_some()) {
            named.take_if(|it| self.record.schemas.find("", *it).is_err());
        }
        self.check_and_stamp(packing, named)
    }

    /// The same for a message that a client has packed.
    #[cfg(feature = "server")]
    pub fn pack_again<'a>(&self, message: crate::model::packed::Packed<'a>) -> Result<Packing<'a>> {
        let attributes = message.attributes().unwrap_or_default();
        if message.key().is_some() && attributes.ttl_ms.is_some() {
            self.check_keys_may_expire()?;
        }
        self.check_and_stamp(message.repack(&attributes), attributes.schema_version)
    }

    fn check_keys_may_expire(&self) -> Result<()> {
        if self.record.config.allows_ttl_with_key() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{:?} is compacted, so a message with a key cannot have a time to live; publish a \
             tombstone to delete the key, or set maxAgeMs on the topic",
            self.record.name
        )))
    }

    #[inline]
    pub fn has_schema(&self) -> bool {
        !self.record.schemas.kept().is_empty() || self.registry_check.is_some()
    }

    #[inline(always)]
    fn check_and_stamp<'a>(&self, packing: Packing<'a>, named: Option<u32>) -> Result<Packing<'a>> {
        if let Some(check) = &self.registry_check {
            check.run(&self.record, &packing)?;
        }
        if self.record.schemas.kept().is_empty() && named.is_none() {
            return Ok(packing);
        }
        self.record
            .schemas
            .check(&self.record.name, named, packing.body())
            .map(|version| packing.stamped(version))
    }
}

impl Topic {
    /// Adds a version of the topic's schema, and returns the version number. Message bodies that
    /// are published afterwards must match the schema.
    ///
    /// The call fails with [`ErrorKind::Conflict`] if the schema does not have the compatibility
    /// that it declares with the topic's existing versions. Adding the newest version again changes
    /// nothing, so a program can add its schema every time it starts.
    pub async fn add_schema_async(&self, schema: Schema) -> Result<u32> {
        self.add_schema_as(None, schema).await
    }

    /// With a `number` above the next, it leaves those between unused.
    pub(crate) async fn add_schema_as(&self, number: Option<u32>, schema: Schema) -> Result<u32> {
        self.require(Right::Admin)?;
        loop {
            let after = self.state().record.schemas.clone();
            let version = successor(
                after.clone(),
                self.name().to_owned(),
                number,
                schema.clone(),
            )
            .await?;
            let number = version.number();
            match self
                .change_schemas(SchemaChange::Add { after, version })
                .await
            {
                Err(error) if error.kind() == ErrorKind::Stale => {}
                outcome => return outcome.map(|()| number),
            }
        }
    }

    /// The versions of the topic's schema, oldest first.
    pub fn schemas(&self) -> Vec<SchemaVersion> {
        self.state()
            .record
            .schemas
            .kept()
            .iter()
            .map(|version| version.source.clone())
            .collect()
    }

    /// Returns one version of the topic's schema, for example the version that is recorded in a
    /// message.
    pub fn schema(&self, version: u32) -> Result<SchemaVersion> {
        self.state()
            .record
            .schemas
            .find(self.name(), version)
            .map(|version| version.source.clone())
    }

    /// Deletes one version of the schema, so that no more messages can be published with that
    /// version. Stored messages keep their version number.
    pub async fn delete_schema_async(&self, version: u32) -> Result<()> {
        self.change_schemas(SchemaChange::Delete(version))
            .await
            .inspect(|()| self.audit("delete schema", None, 0))
    }

    /// Deletes every version of the schema. The topic then accepts any message body.
    pub async fn delete_schemas_async(&self) -> Result<()> {
        self.change_schemas(SchemaChange::DeleteAll)
            .await
            .inspect(|()| self.audit("delete schemas", None, 0))
    }

    async fn change_schemas(&self, change: SchemaChange) -> Result<()> {
        self.broker()
            .declare(self.name(), Some(self), Declaration::Schemas(change))
            .await
            .map(drop)
    }
}

blocking_forms!(Topic {
    add_schema = add_schema_async(schema: Schema) -> Result<u32>;
    delete_schema = delete_schema_async(version: u32) -> Result<()>;
    delete_schemas = delete_schemas_async() -> Result<()>;
});

/// Compiles `schema`, and compares it with `schemas`.
pub(in crate::broker) async fn successor(
    mut schemas: Schemas,
    topic: String,
    number: Option<u32>,
    schema: Schema,
) -> Result<Arc<Version>> {
    if let Some(skipped) = number
        .map(|it| it.saturating_sub(1))
        .filter(|it| *it > schemas.last_number())
    {
        schemas.remove(skipped);
    }
    on_schema_thread(move || schemas.successor(&topic, schema)).await?
}

/// Runs `work` on a thread of its own, since the caller's may be a shard, and one at a time.
pub(in crate::broker) async fn on_schema_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().await;
    let (reply, answer) = flume::bounded(1);
    let work = move || {
        reply.send(work()).ok();
        drop(turn);
    };
    let thread = std::thread::Builder::new()
        .name("tolva-schema".to_owned())
        .stack_size(STACK_BYTES)
        .spawn(work);
    thread.map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format!("cannot start a thread to process the schema: {error}"),
        )
    })?;
    let outcome = answer.recv_async().await;
    outcome.map_err(|_| {
        Error::invalid("the schema could not be processed, because of an internal error")
    })
}
