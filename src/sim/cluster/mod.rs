//! Simulates a cluster: real brokers and the real openraft, on simulated machines and a simulated
//! network.
//!
//! | Module | Job |
//! |---|---|
//! | `simulation` | goes through one seed |
//! | `machine` | a disk, a clock, and a process that is started again when it stops |
//! | `network` | connections that can be delayed, cut and reset |
//! | `faults` | what goes wrong, and when |
//! | `ledger` | clients of every node that believes it is the primary, and what they were told |
//! | `features` | the lone simulator's clients, which follow the newest primary |
//! | `agreement` | checks that all nodes end with the same data |
//! | `upgrade` | rolls out a release that knows a newer format |

mod agreement;
mod batch;
mod faults;
mod features;
mod ledger;
mod log;
mod machine;
mod network;
mod simulation;
mod upgrade;

use std::rc::Rc;
use std::time::Duration;

use self::machine::{Machine, Running};
use self::network::Net;
use super::executor::Sim;
use crate::cluster::Timing;
use crate::runtime::Host;

/// Shorter than the default, so that a seed sees more elections for its time.
const TIMING: Timing = Timing {
    election: Duration::from_millis(100),
};

struct Cluster {
    sim: Sim,
    net: Rc<Net>,
    machines: Vec<Rc<Machine>>,
}

impl Cluster {
    fn running(&self) -> impl Iterator<Item = Rc<Running>> {
        self.machines.iter().filter_map(|machine| machine.running())
    }

    /// Those that believe they are the primary.
    fn serving(&self) -> Vec<Rc<Running>> {
        self.running().filter(|it| it.is_serving()).collect()
    }

    fn newest_primary(&self) -> Option<Rc<Running>> {
        (self.serving().into_iter()).max_by_key(|it| it.broker.epoch())
    }

    /// Whether every machine runs a node that votes in every group, and no other node does.
    async fn is_formed(&self) -> bool {
        let nodes = Vec::from_iter(self.running().map(|it| it.node.id()));
        match self.newest_primary() {
            Some(primary) if nodes.len() == self.machines.len() && !primary.is_paused() => {
                let answer = primary.node.has_exactly_these_voters(nodes);
                crate::cluster::within(&self.sim, TIMING.election, answer).await == Some(true)
            }
            _ => false,
        }
    }

    async fn wait_until_formed(&self) {
        while !self.is_formed().await {
            self.sim.sleep(TIMING.tick()).await;
        }
    }
}
