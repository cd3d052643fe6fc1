//! A network namespace for each node, on one bridge. The clients are on the bridge, and are never cut
//! off.

use std::process::Command;

fn run(line: &str) {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).status();
    assert!(status.unwrap().success(), "`{line}` failed");
}

fn host(place: usize) -> String {
    format!("10.76.0.{}", place + 1)
}

pub fn launcher(place: usize) -> Vec<String> {
    let line = format!("ip netns exec node{place}");
    line.split(' ').map(str::to_owned).collect()
}

/// Returns the nodes' addresses.
pub fn create(count: usize) -> Vec<String> {
    assert_eq!(
        std::process::id(),
        1,
        "it must run in namespaces of its own"
    );
    run("mount -t tmpfs run /run");
    run("ip link add switch up type bridge");
    run("ip address add 10.76.0.254/24 dev switch");
    for place in 0..count {
        let node = format!("node{place}");
        run(&format!("ip netns add {node}"));
        run(&format!(
            "ip link add {node} up master switch type veth peer name eth0 netns {node}"
        ));
        run(&format!(
            "ip -n {node} address add {}/24 dev eth0",
            host(place)
        ));
        run(&format!("ip -n {node} link set eth0 up"));
        nft(place, "add table ip faults");
        nft(
            place,
            "add chain ip faults input { type filter hook input priority 0 ; }",
        );
    }
    (0..count).map(host).collect()
}

fn nft(place: usize, command: &str) {
    run(&format!("ip netns exec node{place} nft {command}"));
}

/// Drops the packets from one node to another.
pub fn cut(from: usize, to: usize) {
    nft(
        to,
        &format!("add rule ip faults input ip saddr {} drop", host(from)),
    );
}

pub fn heal(place: usize) {
    nft(place, "flush chain ip faults input");
}
