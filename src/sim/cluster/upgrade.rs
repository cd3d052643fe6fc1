//! Rolls out a release that knows a newer format, one node at a time and under load.

use std::rc::Rc;

use super::ledger::Ledger;
use super::machine::Machine;
use super::simulation::{Options, found_cluster, settle, simulate_with};
use super::{Cluster, TIMING};
use crate::Result;
use crate::cluster::Formats;
use crate::runtime::Host;
use crate::sim::disk::SimDisk;

const OLD: Formats = Formats::OF_THIS_RELEASE;
const NEW: Formats = Formats {
    newest: OLD.newest + 1,
    ..OLD
};

fn restart(machine: &Machine, formats: Formats) {
    machine.kill();
    machine.formats.set(formats);
    machine.switch_on();
}

/// Gives the primary time to raise it.
async fn settled_format(cluster: &Cluster, ledger: &Ledger) -> Option<u32> {
    settle(cluster, ledger).await;
    cluster.sim.sleep(TIMING.failover()).await;
    settle(cluster, ledger).await.node.report().format
}

async fn expect_refusal(cluster: &Cluster, machine: &Machine) {
    while machine.refusal.borrow().is_none() {
        cluster.sim.sleep(TIMING.tick()).await;
    }
    let refusal = machine.refusal.take().unwrap().to_string();
    assert!(refusal.contains("upgrade this node"), "{refusal}");
}

async fn roll_out(cluster: Rc<Cluster>) -> Result<()> {
    let sim = &cluster.sim;
    let [first, second, last] = &cluster.machines[..] else {
        unreachable!("it has three nodes");
    };
    let ledger = Ledger::new(sim);
    found_cluster(first, &ledger, 2, sim).await?;
    cluster.machines.iter().for_each(|it| it.switch_on());
    ledger.start(&cluster);
    assert_eq!(settled_format(&cluster, &ledger).await, Some(OLD.newest));

    for (machine, formats) in [(first, NEW), (second, NEW), (first, OLD), (first, NEW)] {
        restart(machine, formats);
        assert_eq!(settled_format(&cluster, &ledger).await, Some(OLD.newest));
    }
    last.kill();
    sim.sleep(TIMING.failover() * 2).await;
    restart(last, OLD);
    assert_eq!(settled_format(&cluster, &ledger).await, Some(OLD.newest));
    restart(last, NEW);
    assert_eq!(settled_format(&cluster, &ledger).await, Some(NEW.newest));

    restart(last, OLD);
    expect_refusal(&cluster, last).await;
    last.replace_disk(SimDisk::new(sim));
    last.switch_on();
    expect_refusal(&cluster, last).await;
    restart(last, NEW);

    ledger.is_stopped.set(true);
    while ledger.clients.get() > 0 {
        sim.sleep(TIMING.tick()).await;
    }
    ledger.verify(&settle(&cluster, &ledger).await.broker).await
}

#[test]
fn format_rises_only_once_every_node_knows_it_and_then_keeps_older_releases_out() {
    let options = Options {
        seed: 1,
        nodes: 3,
        is_logging: false,
    };
    simulate_with(options, roll_out);
}
