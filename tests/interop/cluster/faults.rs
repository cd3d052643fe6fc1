//! The faults. Each has ended when [`inject`] returns.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::network;
use crate::nodes::Nodes;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    KillAll,
    Pause,
    Handover,
    Isolate,
    CutOneLink,
    Wipe,
    Damage,
}

pub const ALL_FAULTS: [Fault; 8] = [
    Fault::Kill,
    Fault::KillAll,
    Fault::Pause,
    Fault::Handover,
    Fault::Isolate,
    Fault::CutOneLink,
    Fault::Wipe,
    Fault::Damage,
];

/// It hits the primary three times in four.
pub fn inject(cluster: &mut Nodes, fault: Fault, rng: &mut Rng) {
    let primary = cluster.wait_until_whole();
    let victim = (primary + usize::from(rng.u8(..4) == 0)) % 3;
    let others = [1, 2].map(|step| (victim + step) % 3);
    let length = Duration::from_millis(rng.u64(300..4000));
    let wait = || std::thread::sleep(length);
    let node = &mut cluster.nodes[victim];
    match fault {
        Fault::Kill => {
            node.kill();
            wait();
            node.start();
        }
        Fault::KillAll => {
            cluster.nodes.iter().for_each(|it| it.signal(Signal::KILL));
            cluster.nodes.iter_mut().for_each(|it| it.kill());
            cluster.nodes.iter_mut().for_each(|it| it.start());
        }
        Fault::Pause => {
            node.signal(Signal::STOP);
            wait();
            node.signal(Signal::CONT);
        }
        Fault::Handover => {
            node.signal(Signal::TERM);
            assert_eq!(node.exit_code(), Some(0));
            node.start();
        }
        Fault::Isolate => {
            for other in others {
                network::cut(victim, other);
                network::cut(other, victim);
            }
            wait();
            (0..3).for_each(network::heal);
        }
        Fault::CutOneLink => {
            network::cut(victim, others[0]);
            wait();
            network::heal(others[0]);
        }
        Fault::Wipe => {
            node.wipe();
            node.start();
        }
        Fault::Damage => {
            node.kill();
            node.damage_checkpoints();
            node.start();
            assert_eq!(node.exit_code(), Some(1), "a damaged node has started");
            node.wipe();
            node.start();
        }
    }
}
