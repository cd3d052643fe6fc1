//! Starting up: from the files of the last start to shards that serve.
//!
//! Each start is a new generation. Shards first only read the old one, so that damage or a newer
//! format changes nothing. Then each writes a checkpoint of the partitions that it now owns, and
//! one rename of the catalog commits them all. A crash before that leaves the old generation whole;
//! this is also all that a change of cores takes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::broker::catalog::{CatalogWriter, ClockWatcher, WriterState};
use crate::broker::dead_letter::mover;
use crate::broker::directory::{Directory, TopicState};
use crate::broker::{Broker, transactions};
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::{Epoch, GroupId, TopicId};
use crate::partition::Boot;
use crate::shard::{Recovery, Shard, Shared, Sizes, disk_space, start_storage};
use crate::storage::{Catalog, CatalogFile, Dir, FileName, FreshIds, Generation};

type Files = BTreeMap<FileName, u64>;

/// Brings up a broker on shards that are running. `seed` is its only source of randomness.
pub fn start(shared: &Arc<Shared>, seed: u64) -> impl Future<Output = Result<Broker>> + use<> {
    let shared = shared.clone();
    shared.clone().run(0, move |shard| async move {
        start_on(&shard, &shared, seed).await
    })
}

async fn start_on(shard: &Rc<Shard>, shared: &Arc<Shared>, seed: u64) -> Result<Broker> {
    // Ids start from the time, so that another broker's, or a wiped directory's, are not given out
    // again.
    let first_id = shared.clock.wall_time().0;
    let blank = Generation {
        epoch: Epoch(0),
        shards: 0,
        salt: seed,
        next_topic: TopicId(first_id),
        next_group: GroupId(first_id),
        is_restored: false,
    };
    let (mut catalog, files) = match shard.dir() {
        Some(dir) => read_catalog(dir, blank).await?,
        None => (
            Catalog {
                generation: blank,
                ..Catalog::default()
            },
            Files::new(),
        ),
    };
    let slash_namespace = catalog.migrate_slash_namespace();
    let fresh_ids = catalog
        .generation
        .is_restored
        .then(|| FreshIds::at(shared.clock.wall_time(), &catalog));
    if let Some(fresh_ids) = fresh_ids {
        fresh_ids.apply_to(&mut catalog);
    }
    let old = catalog.generation;
    let new = Generation {
        epoch: Epoch(old.epoch.0 + 1),
        shards: shared.shard_count() as u32,
        is_restored: false,
        ..old
    };
    let boot = Boot {
        epoch: new.epoch,
        seed: seed.rotate_left(32) ^ old.salt,
    };

    let mut directory = Directory::new(catalog.router);
    let mut specs = Vec::from_iter((0..shared.shard_count()).map(|_| Vec::new()));
    for (topic, groups) in catalog.topics.into_values() {
        let state = TopicState::new(shared, None, topic, groups);
        state
            .specs()
            .for_each(|spec| specs[spec.handle.shard()].push(spec));
        directory.put(state);
    }
    let recovery = Arc::new(Recovery {
        boot,
        old,
        files,
        fresh_ids,
        slash_namespace,
    });
    let recover = |(index, specs)| {
        let recovery = recovery.clone();
        shared.run(index, move |shard| async move {
            recovery.run(&shard, specs).await
        })
    };
    let logged_times = try_join_all(specs.into_iter().enumerate().map(recover)).await?;
    let clock = ClockWatcher::start(shared, catalog.clock, logged_times).await?;

    let file = match shard.dir() {
        Some(dir) => Some(commit_generation(shard, shared, dir, &directory, &clock, new).await?),
        None => None,
    };
    let state = WriterState {
        file,
        generation: new,
        boot,
        clock,
    };
    let writer = CatalogWriter::new(shard, shared, directory, state);
    let broker = Broker::new(shared.clone(), new.epoch, writer.handle());
    let serve = |index| {
        let broker = broker.clone();
        shared.run(index, move |shard| async move {
            let broker = broker.for_this_shard();
            shard.serve(Box::new(move |handle, group| {
                Box::pin(mover::run(broker.clone(), handle, group))
            }));
            Ok(())
        })
    };
    try_join_all((0..shared.shard_count()).map(serve)).await?;
    shard.host().spawn(Box::pin(writer.run()));
    transactions::recover(&broker, shard.host()).await?;
    Ok(broker)
}

async fn read_catalog(dir: &Dir, blank: Generation) -> Result<(Catalog, Files)> {
    let files = dir.list().await?;
    if files.keys().any(|name| *name != FileName::NewCatalog) {
        return Ok((Catalog::read(dir).await?, files));
    }
    // Written before any other file, so that other files without it can only mean that it was lost.
    CatalogFile::rewrite(dir, std::iter::empty(), blank).await?;
    Ok((
        Catalog {
            generation: blank,
            ..Catalog::default()
        },
        files,
    ))
}

async fn commit_generation(
    shard: &Rc<Shard>,
    shared: &Arc<Shared>,
    dir: &Dir,
    directory: &Directory,
    clock: &ClockWatcher,
    new: Generation,
) -> Result<CatalogFile> {
    // A start that was killed may have renamed the catalog without syncing that. The new files
    // must not outlive it.
    dir.sync_names().await?;
    // The reserve is what makes room for the new generation on a full disk. The rest is what a
    // failed start left.
    for name in dir
        .list()
        .await?
        .into_keys()
        .filter(|name| *name == FileName::Reserve || name.epoch() == Some(new.epoch))
    {
        dir.remove(name).await?;
    }
    let space = dir.space().await?;
    let groups: Arc<BTreeSet<GroupId>> = Arc::new(directory.group_ids().collect());
    let start_on = |index| {
        let groups = groups.clone();
        let sizes = Sizes::fit(space, shared, index);
        shared.run(index, move |shard| async move {
            shard.forget_sources(|group| groups.contains(&group));
            start_storage(&shard, new, sizes).await
        })
    };
    let in_use: BTreeSet<FileName> = try_join_all((0..shared.shard_count()).map(start_on))
        .await?
        .into_iter()
        .flatten()
        .collect();
    let file = CatalogFile::rewrite(dir, directory.records().chain([clock.record()]), new).await?;

    for name in dir.list().await?.into_keys() {
        if name != FileName::Catalog && name.epoch() != Some(new.epoch) && !in_use.contains(&name) {
            dir.remove_or_warn(name).await;
        }
    }
    match disk_space::create_reserve(shard).await {
        Err(error) if error.kind() == ErrorKind::DiskFull => {
            disk_space::release_reserve(shard, &error).await?;
        }
        outcome => outcome?,
    }
    dir.sync_names().await?;
    Ok(file)
}
