//! A node that is set up wrongly says why, and changes nothing.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tolva::QueueConfig;

use super::{publish, stopped_nodes, three_nodes};
use crate::support::nodes::{Node, Nodes, wait_for};
use crate::support::{assert_mentions, files_in, tolva};

fn one_node() -> Nodes {
    let mut cluster = stopped_nodes(2, &[]);
    cluster.init(&["--stripes", "1"]);
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    cluster
}

fn data_of(directory: &Path) -> Vec<(String, Vec<u8>)> {
    let files = directory.exists().then(|| files_in(directory));
    let files = files.into_iter().flatten();
    files.filter(|(name, _)| name != "lock").collect()
}

#[track_caller]
fn assert_refused(node: &mut Node, parts: &[&str]) {
    let before = data_of(&node.data_dir);
    let logged = node.log().len();
    node.start();
    assert!(matches!(node.exit_code(), Some(1 | 2)));
    assert_mentions(&node.log()[logged..], parts);
    assert!(
        data_of(&node.data_dir) == before,
        "the directory has changed"
    );
}

fn copy_directory(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-a").args([from, to]).status();
    assert!(copied.unwrap().success());
}

#[test]
fn wrong_key_is_refused_by_a_new_node_and_by_a_member() {
    let mut cluster = one_node();
    let wrong = cluster.path().join("wrong");
    std::fs::write(&wrong, "w".repeat(64)).unwrap();
    cluster.nodes[1].key_file = wrong.clone();
    assert_refused(&mut cluster.nodes[1], &["has a different cluster key"]);
    cluster.nodes[0].kill();
    cluster.nodes[0].key_file = wrong.clone();
    assert_refused(&mut cluster.nodes[0], &["a cluster with a different key"]);
    std::fs::write(&wrong, "short\n").unwrap();
    assert_refused(&mut cluster.nodes[0], &["fewer than 32 characters"]);
}

#[test]
fn key_is_private_and_survives_being_saved_by_an_editor() {
    let mut cluster = one_node();
    let key_file = cluster.nodes[0].key_file.clone();
    assert_eq!(
        key_file.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let key = std::fs::read_to_string(&key_file).unwrap();
    let saved = format!("\u{feff}  {}\r\n\r\n", key.trim());
    let copy = cluster.path().join("copy");
    std::fs::write(
        &copy,
        Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)),
    )
    .unwrap();
    cluster.nodes[1].key_file = copy;
    cluster.nodes[1].start();
    cluster.wait_until_whole();
}

#[test]
fn node_of_another_cluster_with_the_same_key_is_refused() {
    let mut cluster = one_node();
    let second = &cluster.nodes[1];
    let data_dir = second.data_dir.to_str().unwrap();
    let init = [
        "cluster",
        "init",
        "--data-dir",
        data_dir,
        "--cluster-key",
        "key",
    ];
    tolva(cluster.path(), &init).exits(0, &["new cluster"]);
    tolva(cluster.path(), &init).exits(1, &["already belongs to a cluster"]);
    assert_refused(&mut cluster.nodes[1], &["belongs to another cluster"]);
}

#[test]
fn copy_of_a_directory_is_refused_whether_or_not_that_has_served() {
    let mut cluster = stopped_nodes(2, &[]);
    cluster.init(&["--stripes", "1"]);
    copy_directory(&cluster.nodes[0].data_dir, &cluster.nodes[1].data_dir);
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    assert_refused(
        &mut cluster.nodes[1],
        &["empty data directories, not with copies"],
    );

    cluster.nodes[0].kill();
    cluster.nodes[1].wipe();
    copy_directory(&cluster.nodes[0].data_dir, &cluster.nodes[1].data_dir);
    assert_refused(&mut cluster.nodes[1], &["copies of the same directory"]);
}

#[test]
fn of_two_copies_that_start_together_only_one_serves() {
    let mut cluster = stopped_nodes(2, &[]);
    cluster.init(&["--stripes", "1"]);
    copy_directory(&cluster.nodes[0].data_dir, &cluster.nodes[1].data_dir);
    cluster.nodes.iter_mut().for_each(Node::start);
    let is_refused = |node: &&mut Node| {
        node.log()
            .contains("empty data directories, not with copies")
    };
    let exit_code = wait_for("a refusal", || {
        cluster
            .nodes
            .iter_mut()
            .find(is_refused)
            .map(Node::exit_code)
    });
    assert_eq!(exit_code, Some(1));
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let cluster = stopped_nodes(1, &[]);
    cluster.init(&[]);
    let node = &cluster.nodes[0];
    let before = data_of(&node.data_dir);
    let serve = |flags: &[&str]| {
        let mut command = node.command();
        command.args(flags).current_dir(cluster.path());
        crate::support::finish(command)
    };
    let with_peer = |peer| serve(&["--peer", peer, "--join", &node.join, "--cluster-key", "key"]);
    with_peer("192.0.2.1:7690").exits(2, &["not an address of this machine"]);
    with_peer("0.0.0.0:7690").exits(2, &["cannot connect to a wildcard"]);
    with_peer("box").exits(2, &["not a host and a port"]);
    serve(&["--peer", &node.peer()]).exits(2, &["must be used together"]);
    serve(&[]).exits(1, &["belongs to a cluster node"]);
    let data_dir = node.data_dir.to_str().unwrap();
    tolva(cluster.path(), &["repair", "--data-dir", data_dir]).exits(1, &["cannot be repaired"]);
    assert!(data_of(&node.data_dir) == before);
}

#[test]
fn lone_brokers_directory_does_not_join_and_lose_its_data() {
    let mut cluster = one_node();
    let second = &mut cluster.nodes[1];
    second.spawn(second.command());
    wait_for("the broker", || second.get("/readyz"));
    second.kill();
    assert_refused(
        second,
        &["does not belong to a cluster", "tolva cluster init"],
    );
}

#[test]
fn directory_of_a_newer_format_is_refused() {
    let mut cluster = one_node();
    let node = &mut cluster.nodes[0];
    node.kill();
    let mut bytes = std::fs::read(node.file("node")).unwrap();
    bytes[6] = 99;
    bytes[28] ^= 1;
    std::fs::write(node.file("node"), bytes).unwrap();
    assert_refused(node, &["99"]);
}

#[test]
fn damaged_or_outdated_node_stops_and_rejoins_once_it_is_wiped() {
    let (mut cluster, primary) = three_nodes();
    let place = (primary + 1) % 3;
    let queue = cluster
        .client()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    let old_copy = cluster.path().join("old");
    let node = &mut cluster.nodes[place];
    node.signal(Signal::TERM);
    assert_eq!(node.exit_code(), Some(0));
    copy_directory(&node.data_dir, &old_copy);
    node.start();
    cluster.wait_until_whole();
    // These commit only through the node.
    cluster.nodes[(primary + 2) % 3].kill();
    publish(&queue, 0..100);
    cluster.nodes[(primary + 2) % 3].start();
    cluster.wait_until_whole();

    let node = &mut cluster.nodes[place];
    node.kill();
    let data_dir = node.data_dir.to_str().unwrap();
    tolva(&old_copy, &["check", "--data-dir", data_dir]).exits(0, &["at the last checkpoint"]);
    node.damage_checkpoints();
    assert_refused(node, &["is damaged", "empty this node's data directory"]);
    node.wipe();
    std::fs::rename(&old_copy, &node.data_dir).unwrap();
    node.start();
    assert_eq!(node.exit_code(), Some(1));
    assert_refused(node, &["it may be an old copy"]);
    node.wipe();
    node.start();
    cluster.wait_until_whole();
}
