//! Three real nodes in network namespaces, under load and faults. `suite.sh` runs it.

mod checker;
mod faults;
mod load;
mod network;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../../server/support/nodes.rs"]
mod nodes;

use std::time::{Duration, Instant};

use self::faults::{ALL_FAULTS, inject};
use self::load::Load;
use self::nodes::Nodes;

fn setting(name: &str) -> u64 {
    let text = std::env::var(name).expect("tests/interop/run starts this test");
    text.parse()
        .unwrap_or_else(|_| panic!("{name} is {text:?}"))
}

#[test]
fn nothing_confirmed_is_lost_through_every_fault() {
    let length = Duration::from_secs(setting("FAULT_SECONDS"));
    let mut cluster = Nodes::new(network::create(3), &["--insecure"]);
    for (place, node) in cluster.nodes.iter_mut().enumerate() {
        node.launcher = network::launcher(place);
    }
    cluster.init(&[]);
    cluster.start_all();

    let load = Load::start(&cluster, setting("FAULT_RATE"));
    let started = Instant::now();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rounds = 0;
    while rounds == 0 || started.elapsed() < length {
        let mut faults = ALL_FAULTS;
        rng.shuffle(&mut faults);
        for fault in faults {
            inject(&mut cluster, fault, &mut rng);
            cluster.wait_until_whole();
            std::thread::sleep(Duration::from_millis(rng.u64(..2000)));
        }
        rounds += 1;
    }
    println!("each of {ALL_FAULTS:?} came {rounds} times");
    load.finish(&cluster);
}
