//! The profiles in tuning/, and cores with settings of their own.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::json;

use crate::support::{Server, bodies};

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU)
        .filter(|core| allowed.is_set(*core))
        .collect()
}

#[test]
fn every_profile_starts_a_broker_that_delivers() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tuning")
        .read_dir()
        .unwrap();
    let paths = files.map(|file| file.unwrap().path().to_str().unwrap().to_owned());
    let profiles = Vec::from_iter(paths.filter(|path| path.ends_with(".toml")));
    assert!(profiles.len() >= 3);
    let cores = allowed_cores();
    let first = cores[0].to_string();
    // Profiles name cores 0 and 1, which a container may not have.
    let elsewhere = if cores.starts_with(&[0, 1]) {
        vec![]
    } else {
        vec!["--cores", &first]
    };
    for profile in &profiles {
        let server = Server::start_with(&[&["--config", profile], &elsewhere[..]].concat());
        let queue = server.queue(json!({}));
        queue.publish_all(&["one", "two"]);
        assert_eq!(bodies(&queue.lease_all()), ["one", "two"], "{profile}");
    }
}

#[test]
fn core_with_its_own_journal_size_has_files_of_that_length() {
    let cores = allowed_cores();
    let list = Vec::from_iter(cores.iter().take(2).map(usize::to_string));
    let own = format!("{}:journal_size=512KiB", list[0]);
    let server = Server::start_with(&["--cores", &list.join(","), "--core", &own]);
    let files = server.data_dir().read_dir().unwrap().map(Result::unwrap);
    let journals = files.filter(|file| {
        file.path()
            .extension()
            .is_some_and(|extension| extension == "journal")
    });
    let lengths =
        std::collections::BTreeSet::from_iter(journals.map(|file| file.metadata().unwrap().len()));
    assert_eq!(
        lengths,
        [512 << 10, 256 << 10]
            .into_iter()
            .take(list.len())
            .collect()
    );
}
