//! Finds the queue that has a group's dead letters, also behind a dead-letter exchange.

use std::collections::BTreeSet;

use crate::broker::directory::Directory;
use crate::broker::{Group, Queue};
use crate::model::config::DeadLetterExchange;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::BindingTarget;
use crate::model::ids::GroupId;
use crate::model::rights::Right;
use crate::shard::{operation, yield_if_due};

impl Group {
    /// The queue to take dead letters from: the `named` one, or else the only one that has any.
    ///
    /// The group's own dead-letter queue needs no right. Any other queue needs `right`, since others
    /// may be consuming it.
    pub(in crate::broker) async fn holding_queue(
        &self,
        named: Option<&str>,
        right: Right,
    ) -> Result<Option<Queue>> {
        if let Some(name) = named.filter(|it| Some(*it) != self.config().dead_letter_queue()) {
            let broker = self.topic().broker();
            broker.access().require(right, name)?;
            return broker.open_queue(name).map(Some);
        }
        let mut queues = self.holding_queues(right).await?;
        if let [one, other, ..] = &queues[..] {
            let message = format!(
                "the dead letters are in several queues, such as {:?} and {:?}; choose a queue \
                 with `from`",
                one.name(),
                other.name()
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(queues.pop())
    }

    /// In order of name.
    pub(super) async fn holding_queues(&self, right: Right) -> Result<Vec<Queue>> {
        let Some(exchange) = self.config().dead_letter_exchange else {
            return Ok(Vec::from_iter(self.dead_letter_queue()?));
        };
        let broker = self.topic().broker();
        let directory = broker.catalog().snapshot_owned();
        let mut queues = Vec::new();
        for name in reachable_topics(&directory, broker.access().namespace(), &exchange).await {
            if broker.access().require(right, name).is_ok()
                && let Ok(queue) = broker.open_queue(name)
                && queue.count_dead_letters_of(self.id()).await > 0
            {
                queues.push(queue);
            }
            yield_if_due().await;
        }
        Ok(queues)
    }

    pub(super) fn dead_letter_queue(&self) -> Result<Option<Queue>> {
        self.handle().check_open()?;
        let open = |name| self.topic().broker().unrestricted().open_queue(name);
        match self.config().dead_letter_queue().map(open).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found,
        }
    }
}

impl Queue {
    /// A queue that has just been deleted has none.
    pub(super) async fn count_dead_letters_of(&self, source: GroupId) -> u64 {
        let count = operation::CountDeadLetters {
            group: self.id(),
            source: Some(source),
        };
        let counts = self.topic().ask_all(count).await.unwrap_or_default();
        counts.iter().filter_map(|it| it.get(&source)).sum()
    }
}

/// Every topic that some message could reach through `exchange`.
async fn reachable_topics<'a>(
    directory: &'a Directory,
    namespace: &str,
    exchange: &'a DeadLetterExchange,
) -> BTreeSet<&'a str> {
    if exchange.name.is_empty() {
        return exchange.routing_key.as_deref().into_iter().collect();
    }
    let mut topics = BTreeSet::new();
    let mut visited = BTreeSet::new();
    let mut unvisited = vec![exchange.name.as_str()];
    while let Some(name) = unvisited.pop() {
        let Some(state) = (directory.router.get(namespace, name)).filter(|_| visited.insert(name))
        else {
            continue;
        };
        unvisited.extend(state.alternate(name, directory.policies.of(namespace)));
        for binding in &state.bindings {
            match &binding.target {
                BindingTarget::Topic(name) => _ = topics.insert(name.as_str()),
                BindingTarget::Exchange(name) => unvisited.push(name),
            }
            yield_if_due().await;
        }
    }
    topics
}
