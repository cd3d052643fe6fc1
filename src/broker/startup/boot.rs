//! Starting up: from the files of the last start to shards that serve.
//!
//! Each start is a new generation. Shards first only read the old one, so that damage or a newer
//! format changes nothing. Then each writes a checkpoint of the partitions that it now owns, and
//! one rename of the catalog commits them all. A crash before that leaves the old generation whole;
//! this is also all that a change of cores takes.
//!
//! A lone broker does all the steps at once. A cluster's node serves only when it
//! [takes over](super::standby).

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::broker::catalog::{CatalogStore, CatalogWriter, ClockWatcher, Installer, WriterState};
use crate::broker::dead_letter::mover;
use crate::broker::directory::{Directory, TopicState};
use crate::broker::{Broker, transactions};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Epoch, GroupId, TopicId};
use crate::partition::Boot;
use crate::shard::{
    Detach, LoggedTimes, Recovery, Shard, Shared, Sizes, disk_space, start_storage,
};
use crate::storage::{
    Catalog, CatalogFile, CatalogRecord, ConfigInterner, Dir, FORMAT_VERSION, FileName, FreshIds,
    Generation,
};

type Files = BTreeMap<FileName, u64>;

/// What a start has once it has read the old generation.
pub struct Recovered {
    /// It has the new generation. A lone broker's has had its topics taken out.
    pub catalog: Catalog,
    pub directory: Directory,
    pub boot: Boot,
    pub logged: Vec<LoggedTimes>,
}

/// Brings up a broker on shards that are running. `seed` is its only source of randomness.
pub fn start(shared: &Arc<Shared>, seed: u64) -> impl Future<Output = Result<Broker>> + use<> {
    shared.run(
        0,
        move |shard| async move { start_on(&shard, seed, None).await },
    )
}

/// The same, on the files of a cluster's node. Its ids and offsets go on as after a restore.
pub fn start_detached(
    shared: &Arc<Shared>,
    seed: u64,
    detach: Detach,
) -> impl Future<Output = Result<Broker>> + use<> {
    shared.run(0, async move |shard| {
        start_on(&shard, seed, Some(detach)).await
    })
}

async fn start_on(shard: &Rc<Shard>, seed: u64, detach: Option<Detach>) -> Result<Broker> {
    let shared = shard.shared();
    let Recovered {
        catalog,
        directory,
        boot,
        logged,
    } = recover(shard, seed, detach).await?;
    let generation = catalog.generation;
    let clock = ClockWatcher::start(shared, catalog.clock, logged, None).await?;
    let store = match shard.dir() {
        Some(dir) => {
            let records = directory.records().chain([clock.record()]);
            let file = commit_generation(shard, dir, &directory, records, generation);
            CatalogStore::File(file.await?)
        }
        None => CatalogStore::None,
    };
    let installer = Installer::new(shared, directory, boot);
    let broker = Broker::new(shared.clone(), installer.handle());
    let state = WriterState {
        store,
        generation,
        clock,
    };
    serve(shard, &broker, installer, state).await?;
    Ok(broker)
}

/// Has every shard rebuild its partitions.
pub(super) async fn recover(shard: &Shard, seed: u64, detach: Option<Detach>) -> Result<Recovered> {
    let shared = shard.shared();
    let is_member = shard.replication().is_some();
    // Ids start from the time, so that another broker's, or a wiped directory's, are not given out
    // again.
    let first_id = shared.clock.wall_time().0;
    let blank = Catalog {
        generation: Generation {
            epoch: Epoch(0),
            shards: 0,
            salt: seed,
            next_topic: TopicId(first_id),
            next_group: GroupId(first_id),
            is_restored: false,
        },
        ..Catalog::default()
    };
    let (mut catalog, files) = match shard.dir() {
        Some(dir) => read_catalog(dir, blank, is_member || detach.is_some()).await?,
        None => (blank, Files::new()),
    };
    if let Some(old) = catalog.stored_format.filter(|it| *it < FORMAT_VERSION) {
        tracing::info!(
            "upgrading the data directory from format {old} to format {FORMAT_VERSION}; earlier \
             releases cannot open it afterwards"
        );
    }
    let slash_namespace = catalog.migrate_slash_namespace();
    let fresh_ids = (catalog.generation.is_restored || detach.is_some())
        .then(|| FreshIds::at(shared.clock.wall_time(), &catalog));
    if let Some(fresh_ids) = fresh_ids {
        fresh_ids.apply_to(&mut catalog);
    }
    let old = catalog.generation;
    let last_epoch = (detach.as_ref()).map_or(old.epoch, |it| it.last_epoch.max(old.epoch));
    catalog.generation = Generation {
        epoch: Epoch(last_epoch.0 + 1),
        shards: shared.shard_count() as u32,
        is_restored: false,
        ..old
    };
    let boot = Boot {
        epoch: catalog.generation.epoch,
        seed: seed.rotate_left(32) ^ old.salt,
        is_restored: fresh_ids.is_some(),
    };

    let mut directory = Directory::new(&catalog);
    let mut interner = ConfigInterner::default();
    let mut specs = Vec::from_iter((0..shared.shard_count()).map(|_| Vec::new()));
    let topics = match is_member {
        true => catalog.topics.clone(),
        false => std::mem::take(&mut catalog.topics),
    };
    for (topic, groups) in topics.into_values() {
        let state = TopicState::new(shared, &directory, &mut interner, topic, groups);
        state
            .specs()
            .for_each(|spec| specs[spec.handle.shard()].push(spec));
        directory.put(state);
    }
    let recovery = Arc::new(Recovery {
        boot,
        old,
        was_replicated: catalog.applied.is_some(),
        detach,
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
    Ok(Recovered {
        logged: try_join_all(specs.into_iter().enumerate().map(recover)).await?,
        catalog,
        directory,
        boot,
    })
}

/// Has the shards poll their partitions, and the catalog take changes.
pub(super) async fn serve(
    shard: &Rc<Shard>,
    broker: &Broker,
    installer: Installer,
    state: WriterState,
) -> Result<()> {
    let shared = shard.shared();
    broker.set_boot(installer.boot);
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
    let writer = CatalogWriter::new(shard, installer, state);
    shard.host().spawn(Box::pin(writer.run()));
    transactions::recover(broker, shard.host()).await?;
    crate::broker::tasks::resume(broker);
    Ok(())
}

async fn read_catalog(dir: &Dir, blank: Catalog, is_member: bool) -> Result<(Catalog, Files)> {
    let files = dir.list().await?;
    if !is_member && files.contains_key(&FileName::Node) {
        return Err(belongs_to_cluster(dir));
    }
    if files.keys().all(FileName::precedes_catalog) {
        // Written before any other file, so that other files without it can only mean that it was
        // lost.
        CatalogFile::rewrite(dir, std::iter::empty(), blank.generation).await?;
        return Ok((blank, files));
    }
    match Catalog::read(dir).await? {
        catalog if is_member || catalog.applied.is_none() => Ok((catalog, files)),
        catalog if catalog.generation.is_restored => {
            let message = format!(
                "{} was restored from a backup of a cluster; run `tolva cluster init` on this \
                 directory",
                dir.path().display()
            );
            Err(Error::new(ErrorKind::Conflict, message))
        }
        _ => Err(belongs_to_cluster(dir)),
    }
}

fn belongs_to_cluster(dir: &Dir) -> Error {
    let message = format!(
        "{} belongs to a cluster node; start the server with --peer, --join and --cluster-key",
        dir.path().display()
    );
    Error::new(ErrorKind::Conflict, message)
}

/// `records` are the whole catalog.
pub(super) async fn commit_generation(
    shard: &Rc<Shard>,
    dir: &Dir,
    directory: &Directory,
    records: impl Iterator<Item = CatalogRecord>,
    new: Generation,
) -> Result<CatalogFile> {
    let shared = shard.shared();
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
    let file = CatalogFile::rewrite(dir, records, new).await?;

    for name in dir.list().await?.into_keys() {
        let is_lasting = matches!(name, FileName::Catalog | FileName::Node);
        if !is_lasting && name.epoch() != Some(new.epoch) && !in_use.contains(&name) {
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
