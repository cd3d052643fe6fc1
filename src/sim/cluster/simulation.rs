//! One seed's simulation of a cluster.
//!
//! 1. A lone broker, which may already have data, becomes the first node. The others start empty.
//! 2. Clients work while faults come and go.
//! 3. With no faults left, the cluster must serve again. It hands over once more, and the new primary
//!    is checked against all that the clients were told.
//! 4. All nodes must have the same data.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{pending, select};

use super::faults::Faults;
use super::features::Features;
use super::ledger::Ledger;
use super::machine::{Machine, Running};
use super::network::Net;
use super::{Cluster, TIMING, agreement, log};
use crate::cluster::{found, within};
use crate::runtime::Host;
use crate::sim::events::EventCounts;
use crate::sim::executor::Sim;
use crate::storage::Dir;
use crate::{ErrorKind, Result};

/// A cluster with no faults that takes this long to be whole again has hung.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

pub const CAUGHT_UP_LATE: &str = "a cluster that is whole only once the load has stopped";

#[derive(Clone, Copy)]
pub struct Options {
    pub seed: u64,
    pub nodes: usize,
    pub is_logging: bool,
}

/// Breaks the reference cycle between the executor and its tasks.
struct Cleanup(Sim);

impl Drop for Cleanup {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.kill();
        }
    }
}

pub fn simulate(options: Options) -> EventCounts {
    simulate_with(options, run)
}

pub fn simulate_with(
    options: Options,
    scenario: impl AsyncFnOnce(Rc<Cluster>) -> Result<()> + 'static,
) -> EventCounts {
    let sim = Sim::new(options.seed, options.is_logging);
    let _cleanup = Cleanup(sim.clone());
    let _log = options.is_logging.then(|| log::start(&sim));
    let net = Net::new(&sim);
    let memory_bytes = sim.pick(&[2, 4, 16]) << 20;
    let machine = |number| Machine::new(&sim, &net, number, options.nodes, memory_bytes);
    let cluster = Rc::new(Cluster {
        sim: sim.clone(),
        machines: (0..options.nodes).map(machine).collect(),
        net,
    });
    let outcome = sim.block_on(async { scenario(cluster).await }, HANG_TIMEOUT, || false);
    (outcome.expect("the simulation hangs")).expect("no fault is left");
    sim.events()
}

async fn run(cluster: Rc<Cluster>) -> Result<()> {
    let sim = &cluster.sim;
    let ledger = Ledger::new(sim);
    let stripes = sim.pick(&[1, 1, 2, 2, 3, 4]);
    let features = sim.one_in(8).then(|| Features::new(&cluster));
    found_cluster(&cluster.machines[0], &ledger, stripes, sim).await?;
    cluster.machines.iter().for_each(|it| it.switch_on());

    ledger.start(&cluster);
    let faults = Faults::new(&cluster, features.is_none());
    let following = async {
        match &features {
            Some(features) => features.follow_primaries(&cluster).await,
            None => pending().await,
        }
    };
    select(pin!(faults.run()), pin!(following)).await;
    features.iter().for_each(Features::end_run);
    sim.log(format_args!("the faults are over"));

    // A seed's load may be more than its slowest disk can ever write.
    if (within(sim, CATCH_UP_TIMEOUT, settle(&cluster, &ledger)).await).is_none() {
        sim.record(CAUGHT_UP_LATE);
    }
    ledger.is_stopped.set(true);
    while ledger.clients.get() > 0 {
        sim.sleep(TIMING.tick()).await;
    }
    settle(&cluster, &ledger).await.node.leave().await;
    let primary = settle(&cluster, &ledger).await;
    ledger.verify(&primary.broker).await?;
    if let Some(features) = features {
        features.verify(&primary.broker).await?;
    }
    agreement::check(&cluster, stripes).await
}

pub async fn found_cluster(
    machine: &Machine,
    ledger: &Ledger,
    stripes: u32,
    sim: &Sim,
) -> Result<()> {
    let process = machine.spawn_process();
    let seed = sim.rng().u64(..);
    let broker = crate::broker::start(&process.shared, seed).await?;
    for _ in 0..sim.pick(&[0, 0, 30]) {
        ledger.declare(&broker).await?;
        ledger.publish(&broker).await?;
    }
    process.shared.close();
    while !process.has_stopped() {
        sim.sleep(TIMING.retry()).await;
    }
    found(&Dir::new(Rc::new(machine.disk())), stripes, 0).await
}

/// Waits until every node votes, and the primary has confirmed a message and kept its place for as
/// long as a fault's effects can last.
pub async fn settle(cluster: &Cluster, ledger: &Ledger) -> Rc<Running> {
    let sim = &cluster.sim;
    let settling = async {
        loop {
            cluster.wait_until_formed().await;
            let Some(primary) = cluster.newest_primary() else {
                continue;
            };
            let publishing = async {
                ledger.declare(&primary.broker).await?;
                ledger.publish(&primary.broker).await
            };
            let outcome = publishing.await;
            let is_expected =
                |kind| matches!(kind, ErrorKind::OutcomeUnknown | ErrorKind::DiskFull);
            if let Err(error) = &outcome {
                assert!(
                    is_expected(error.kind()) || !primary.is_serving(),
                    "{error}"
                );
            }
            sim.sleep(TIMING.election).await;
            let is_stable = cluster.is_formed().await && primary.is_serving();
            if outcome.is_ok() && is_stable && primary.node.is_fit_to_lead() {
                return primary;
            }
        }
    };
    (within(sim, RECOVERY_TIMEOUT, settling).await).expect("service does not resume")
}
