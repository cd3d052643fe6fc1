//! Keeps a standby's directory and partitions in step with its copy of the catalog, so that it has
//! nothing to build when it takes over.

use std::collections::BTreeSet;

use super::Installer;
use crate::broker::directory::Directory;
use crate::model::ids::TopicId;
use crate::shard::yield_if_due;
use crate::storage::{Catalog, CatalogRecord};

/// Applies `records` to `catalog`, and puts them into effect.
pub async fn follow(installer: &mut Installer, catalog: &mut Catalog, records: &[CatalogRecord]) {
    let mut directory = installer.catalog.snapshot().successor();
    let mut changed = BTreeSet::new();
    for record in records {
        match record {
            CatalogRecord::Topic(topic) => _ = changed.insert(topic.id),
            CatalogRecord::Group(group) => _ = changed.insert(group.topic),
            CatalogRecord::DeleteGroup { topic, .. }
            | CatalogRecord::Schema { topic, .. }
            | CatalogRecord::DeleteSchema { topic, .. } => _ = changed.insert(*topic),
            CatalogRecord::DeleteTopic { id } => remove(installer, &mut directory, catalog, *id),
            CatalogRecord::Exchange(_)
            | CatalogRecord::Policy(_)
            | CatalogRecord::Registry(_)
            | CatalogRecord::Task(_)
            | CatalogRecord::Clock(_)
            | CatalogRecord::Members(_)
            | CatalogRecord::Applied(_)
            | CatalogRecord::Generation(_) => {}
        }
        catalog.apply(record.clone());
    }
    for (topic, groups) in changed.iter().filter_map(|id| catalog.topics.get(id)) {
        installer.put_topic(&mut directory, topic.clone(), groups.clone());
        yield_if_due().await;
    }
    publish(installer, directory, catalog).await;
    installer.note_deletions(records).await;
}

/// Puts the catalog `new` into effect in place of `old`.
pub async fn follow_all(installer: &mut Installer, old: &Catalog, new: &Catalog) {
    let mut directory = installer.catalog.snapshot().successor();
    for id in old.topics.keys() {
        if !new.topics.contains_key(id) {
            remove(installer, &mut directory, old, *id);
        }
        yield_if_due().await;
    }
    for (id, entry) in &new.topics {
        if old.topics.get(id) != Some(entry) {
            let (topic, groups) = entry.clone();
            installer.put_topic(&mut directory, topic, groups);
        }
        yield_if_due().await;
    }
    publish(installer, directory, new).await;
}

/// Takes over all that `catalog` has apart from its topics, and publishes `directory`.
async fn publish(installer: &mut Installer, mut directory: Directory, catalog: &Catalog) {
    (installer.set_policies(&mut directory, catalog.policies.clone())).await;
    directory.router = catalog.router.clone();
    directory.registry.store(catalog.registry.clone());
    directory.tasks = catalog.tasks.clone();
    installer.publish(directory);
}

fn remove(installer: &Installer, directory: &mut Directory, catalog: &Catalog, id: TopicId) {
    let topic = catalog.topics.get(&id).map(|(topic, _)| topic);
    let cell = topic.and_then(|topic| directory.get(&topic.namespace, &topic.name));
    if let Some(state) = cell.map(|cell| cell.load_full()) {
        installer.remove_topic(directory, &state);
    }
}
