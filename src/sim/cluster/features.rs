//! Runs the lone simulator's clients against a cluster, so that every feature goes through failovers.
//!
//! Each epoch is one of their runs. They take runs to be one after the other, so those of one primary
//! are ended before those of the next begin.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::Cluster;
use super::machine::Running;
use crate::runtime::Host;
use crate::sim::client::{Client, Phase};
use crate::sim::history::History;
use crate::sim::world::World;
use crate::sim::{plan, scenarios, workloads};
use crate::{Broker, ErrorKind, Result};

const POLL: Duration = Duration::from_millis(5);
/// The load of one run ends after this long, since it is much heavier than the ledger's.
const MAX_RUN: Duration = Duration::from_millis(400);

pub struct Features {
    world: Rc<World>,
    client: RefCell<Option<Rc<Client>>>,
}

impl Features {
    pub fn new(cluster: &Cluster) -> Self {
        let sim = &cluster.sim;
        let plans: Rc<[_]> = plan::choose(sim).into();
        sim.log(format_args!("{plans:?}"));
        let history = History::new(sim, plans.clone());
        let world = World {
            scenarios: scenarios::choose(sim),
            has_backups: false,
            ..World::new(sim, &cluster.machines[0].disk(), plans, history)
        };
        Self {
            world: world.into(),
            client: RefCell::default(),
        }
    }

    /// Never returns.
    pub async fn follow_primaries(&self, cluster: &Cluster) {
        let sim = &cluster.sim;
        let mut last_epoch = None;
        loop {
            sim.sleep(POLL).await;
            let primary = cluster.newest_primary();
            let Some(primary) = primary.filter(|it| Some(it.broker.epoch()) > last_epoch) else {
                continue;
            };
            last_epoch = Some(primary.broker.epoch());
            let is_newest =
                || (cluster.newest_primary()).is_some_and(|it| Rc::ptr_eq(&it, &primary));
            let is_over = async {
                while is_newest() {
                    sim.sleep(POLL).await;
                }
            };
            futures_util::future::select(Box::pin(is_over), Box::pin(self.run(&primary))).await;
            self.end_run();
        }
    }

    async fn run(&self, primary: &Running) {
        use ErrorKind::{Closed, Damaged, DiskFull, Failed, OutcomeUnknown};
        for kind in [Closed, Damaged, DiskFull, Failed, OutcomeUnknown] {
            self.world.allowed_errors.add(kind);
        }
        let client = Client::connect(self.world.clone(), primary.broker.clone(), Phase::Faults);
        if let Some(client) = self.world.allowed_errors.check(client.await).map(Rc::new) {
            self.client.replace(Some(client.clone()));
            workloads::start(&client).await;
            self.world.sim.sleep(MAX_RUN).await;
            client.stop_loops();
        }
        std::future::pending().await
    }

    pub fn end_run(&self) {
        self.client.take().inspect(|client| client.abort_all());
        self.world.messages().end_run();
    }

    /// `broker` must be in an epoch that has had no run.
    pub async fn verify(&self, broker: &Broker) -> Result<()> {
        self.world.allowed_errors.clear();
        let client = Client::connect(self.world.clone(), broker.clone(), Phase::Drain).await?;
        workloads::verify(&client).await?;
        client.abort_all();
        Ok(())
    }
}
