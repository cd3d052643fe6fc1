//! The properties that hold for any directory: nothing panics, a check passes only if a broker can
//! serve the data, and a check passes after a repair.

use std::collections::BTreeMap;

use crate::model::error::Result;
use crate::model::ids::{Offset, PartitionId};
use crate::model::receipt::Verdict;
use crate::model::time::WallTime;
use crate::partition::{Boot, GroupSpec, Partition, Room, Settlement, Turn};
use crate::storage::salvage::{Repair, Survey};
use crate::storage::{Catalog, Dir, Recovered, Segment, Segments, recover};

/// Returns whether the directory was valid to begin with.
pub async fn examine(dir: &Dir) -> bool {
    let served = serve(dir).await;
    let Ok(survey) = Survey::of(dir, &mut drop).await else {
        return false;
    };
    let messages = survey.message_count();
    if survey.faults.is_empty() {
        assert_eq!(
            served,
            Ok(messages),
            "a check passed what a broker cannot serve"
        );
        return true;
    }
    if let Ok(repair) = Repair::prepare(survey, WallTime(1 << 50)).await {
        repair.commit().await.expect("there is room for a catalog");
        assert_eq!(
            Survey::of(dir, &mut drop).await.map(|survey| survey.faults),
            Ok(Vec::new())
        );
        assert_eq!(
            serve(dir).await,
            Ok(messages),
            "a repair did not keep what it said"
        );
    }
    false
}

/// Recovers as a start does, and uses every partition. Returns how many messages they had.
async fn serve(dir: &Dir) -> Result<u64> {
    let Catalog {
        generation, topics, ..
    } = Catalog::read(dir).await?;
    let dir = dir.salted(generation.salt);
    let boot = Boot {
        epoch: generation.epoch,
        seed: 1,
        is_restored: false,
    };
    let mut partitions = Vec::new();
    for (topic, _) in topics.values() {
        let ids = (0..topic.config.partitions).map(|index| PartitionId {
            topic: topic.id,
            index,
        });
        partitions
            .extend(ids.map(|id| (Partition::new(id, topic.config.clone(), boot), Vec::new())));
    }
    let recovered = partitions.iter_mut().map(|(partition, segments)| {
        (
            partition.id(),
            Recovered {
                partition,
                segments,
            },
        )
    });
    recover(
        &dir,
        generation,
        &dir.list().await?,
        0..generation.shards,
        &mut BTreeMap::from_iter(recovered),
        None,
    )
    .await?;
    let reader = Segments::new(dir, generation.epoch, 1 << 20);
    let mut messages = 0;
    for (mut partition, segments) in partitions {
        messages += read_back(&mut partition, &segments, &reader).await?;
        let (topic, groups) = &topics[&partition.id().topic];
        let groups = Vec::from_iter(
            groups
                .iter()
                .map(|group| group.spec(partition.id().index as usize)),
        );
        partition.configure(topic.config.clone(), &groups, partition.logged_at());
        consume(&mut partition, &groups);
    }
    Ok(messages)
}

/// Loads each retained message, and decodes all of it. Returns how many there are, up to the first
/// that is nowhere.
async fn read_back(
    partition: &mut Partition,
    segments: &[Segment],
    reader: &Segments,
) -> Result<u64> {
    let id = partition.id();
    let retained = partition.retained().clone();
    let mut count = 0;
    for offset in retained.iter_from(Offset::ZERO) {
        if partition.blocks().find(offset).is_none()
            && let Some(segment) = segments
                .iter()
                .find(|segment| segment.range.contains(&offset))
        {
            partition.load(reader.read(id, segment, offset, 1).await?);
        }
        let Some(message) = partition
            .blocks()
            .find(offset)
            .map(|block| block.message(id, offset))
        else {
            break;
        };
        drop((
            message.to_message(),
            message.dead_letter(),
            message.published_at(),
        ));
        count += 1;
    }
    Ok(count)
}

/// Stalls are ignored, because this only checks that nothing panics.
fn consume(partition: &mut Partition, groups: &[GroupSpec]) {
    let now = partition.logged_at().plus_ms(60_000);
    let mut turn = Turn {
        now,
        fuel: 1000,
        room: Room::Ample,
        is_awaited: true,
        ran_out_of_room: false,
    };
    partition.tick(&mut turn).ok();
    for GroupSpec { id, .. } in groups {
        let mut offers = Vec::new();
        partition.catch_up(*id, &mut turn).ok();
        partition
            .offer(*id, 100, usize::MAX, &mut turn, &mut offers)
            .ok();
        partition.claim(*id, offers.len(), now);
        let acks = offers.iter().map(|it| Settlement {
            offset: it.message.offset,
            token: it.token,
            verdict: Verdict::Ack,
        });
        partition.settle(*id, &Vec::from_iter(acks), now);
        drop((
            partition.pending_moves(*id),
            partition.group_stats(*id, now),
        ));
    }
    drop(partition.snapshot());
}
