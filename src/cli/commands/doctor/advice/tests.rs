//! Tests each piece of advice on a healthy machine with one thing wrong.

use super::Status::{Fail, Warn};
use super::*;
use crate::runtime::cgroup::Cgroup;

/// Readings that are just on the good side of every threshold.
fn healthy() -> Readings {
    let median_sync = Duration::from_micros(4999);
    let slowest_sync = Duration::from_secs(1);
    Readings {
        shards: 2,
        budget_bytes: 512 << 20,
        longest_spin: Duration::from_micros(999),
        kernel_release: "5.8.0-63-generic".into(),
        io: Ok(crate::IoChoice::default()),
        descriptors: Some(16_384),
        memlock_bytes: Some(8 << 20),
        may_lock_any_memory: false,
        governors: ["performance".into()].into(),
        cgroup: Cgroup {
            cpus: Some(2.0),
            memory_bytes: Some(608 << 20),
        },
        installed_bytes: Some(1 << 30),
        data_dir: "data".into(),
        disk: Ok(Disk {
            file_system: "xfs".into(),
            medium: Medium::Local,
            free_bytes: 1 << 30,
            median_sync,
            slowest_sync,
        }),
    }
}

fn problems(change: impl FnOnce(&mut Readings)) -> Vec<Finding> {
    let mut readings = healthy();
    change(&mut readings);
    evaluate(&readings)
        .into_iter()
        .filter(|it| it.status != Status::Ok || it.advice.is_some())
        .collect()
}

#[track_caller]
fn assert_advises(change: impl FnOnce(&mut Readings), check: &str, status: Status, words: &str) {
    let [finding] = problems(change).try_into().unwrap();
    assert_eq!((finding.check, finding.status), (check, status));
    assert!(
        finding.advice.as_ref().unwrap().contains(words),
        "{finding:?}"
    );
}

fn disk(readings: &mut Readings) -> &mut Disk {
    readings.disk.as_mut().unwrap()
}

#[test]
fn healthy_machines_get_no_advice() {
    let changes: [fn(&mut Readings); 6] = [
        |_| (),
        |it| it.kernel_release = "5.10".into(),
        |it| {
            (
                it.descriptors,
                it.memlock_bytes,
                it.installed_bytes,
                it.cgroup,
            ) = Default::default()
        },
        |it| it.governors.clear(),
        |it| (it.memlock_bytes, it.may_lock_any_memory) = (Some(1 << 20), true),
        |it| {
            it.io.as_mut().unwrap().backend = IoBackend::Epoll;
            it.memlock_bytes = Some(0);
        },
    ];
    for change in changes {
        let problems = problems(change);
        assert!(problems.is_empty(), "{problems:?}");
    }
}

#[test]
fn old_kernel_is_a_warning() {
    assert_advises(
        |it| it.kernel_release = "4.18.0-553.el8_10.x86_64".into(),
        "kernel",
        Warn,
        "5.8 or newer",
    );
}

#[test]
fn back_end_that_does_not_start_is_a_failure() {
    assert_advises(|it| it.io = Err("why".into()), "io_uring", Fail, "why");
}

#[test]
fn low_limits_come_with_the_value_to_set() {
    assert_advises(
        |it| it.descriptors = Some(1024),
        "descriptors",
        Warn,
        "ulimit -n 65536",
    );
    assert_advises(
        |it| it.memlock_bytes = Some(4 << 20),
        "memlock",
        Warn,
        "ulimit -l 8192",
    );
    assert_advises(
        |it| it.memlock_bytes = Some(64 << 10),
        "memlock",
        Warn,
        "LimitMEMLOCK=8388608",
    );
}

#[test]
fn one_slow_core_is_enough_for_a_warning() {
    assert_advises(
        |it| it.governors.extend(["powersave".into()]),
        "governor",
        Warn,
        "cpupower",
    );
}

#[test]
fn cpu_quota_must_cover_the_shards_and_their_spin() {
    assert_advises(
        |it| it.cgroup.cpus = Some(1.5),
        "cpu_quota",
        Warn,
        "to 2, or list no more than 1 in --cores.",
    );
    assert_advises(
        |it| it.cgroup.cpus = Some(0.5),
        "cpu_quota",
        Warn,
        "Raise the quota to 2.",
    );
    assert_advises(
        |it| it.longest_spin = Duration::from_millis(5),
        "cpu_quota",
        Warn,
        "Lower --spin",
    );
}

#[test]
fn budget_must_fit_the_tighter_of_cgroup_and_machine() {
    let advice = "Give the cgroup 608.0 MiB, or set --memory 416MiB.";
    assert_advises(
        |it| it.cgroup.memory_bytes = Some(512 << 20),
        "memory",
        Warn,
        advice,
    );
    assert_advises(
        |it| it.installed_bytes = Some(64 << 20),
        "memory",
        Warn,
        "Give the machine 608.0 MiB.",
    );
}

#[test]
fn data_belongs_on_a_quick_local_disk_with_room() {
    assert_advises(
        |it| it.disk = Err("permission denied".into()),
        "data_dir",
        Fail,
        "can write to",
    );
    assert_advises(
        |it| disk(it).medium = Medium::Memory,
        "data_dir",
        Warn,
        "a reboot loses",
    );
    assert_advises(
        |it| disk(it).medium = Medium::Overlay,
        "data_dir",
        Warn,
        "Mount a volume",
    );
    assert_advises(
        |it| disk(it).medium = Medium::Remote,
        "data_dir",
        Warn,
        "local disk",
    );
    assert_advises(
        |it| disk(it).free_bytes = 100 << 20,
        "free_space",
        Warn,
        "Free some disk space",
    );
    assert_advises(
        |it| disk(it).median_sync = Duration::from_millis(8),
        "sync_time",
        Warn,
        "faster disk",
    );
}
