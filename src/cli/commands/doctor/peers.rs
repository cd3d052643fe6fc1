//! Greets the other nodes of a cluster as a node would, and judges their answers and their clocks.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::advice::Finding;
use crate::cluster::NodeConfig;
use crate::cluster::peer::{CallError, Caller, greet};
use crate::model::cluster::ClusterId;
use crate::runtime::{Clock, Host, SystemClock, Task, spawn_executor};
use crate::{Error, Result};

/// Well below the difference at which a node declines to lead.
const MAX_CLOCK_OFFSET_MS: u64 = 1000;

struct Answer {
    cluster: ClusterId,
    /// For the connection, its TLS handshake and the greeting, which are three round trips.
    took: Duration,
    clock_offset_ms: i64,
}

type Reading = (String, Result<Answer, CallError>);

pub fn check(config: NodeConfig, core: usize) -> Result<Vec<Finding>> {
    let election = config.timing.election;
    let (sender, readings) = flume::bounded(1);
    let read = move |host: Rc<dyn Host>| -> Task {
        Box::pin(async move {
            let others = BTreeSet::from_iter(config.join.iter().filter(|it| **it != config.peer));
            let calls = others.into_iter().map(|it| call(&config, &host, it));
            sender.send(join_all(calls).await).ok();
        })
    };
    let (thread, _) = spawn_executor(core, None, read, |_| ())?;
    thread.join().ok();
    let readings = readings.try_recv();
    let readings = readings.map_err(|_| Error::invalid("cannot contact the other nodes"))?;
    Ok(evaluate(&readings, election))
}

async fn call(config: &NodeConfig, host: &Rc<dyn Host>, address: &str) -> Reading {
    let started = Instant::now();
    let welcome = greet(config, host, address, Caller::default()).await;
    let own_us = SystemClock::default().wall().0.cast_signed();
    let answer = welcome.map(|welcome| Answer {
        cluster: welcome.cluster,
        took: started.elapsed(),
        clock_offset_ms: (welcome.wall.0.cast_signed() - own_us) / 1000,
    });
    (address.to_owned(), answer)
}

fn evaluate(readings: &[Reading], election: Duration) -> Vec<Finding> {
    let answers =
        || (readings.iter()).filter_map(|(address, it)| Some((address, it.as_ref().ok()?)));
    let judge = |(address, outcome): &Reading| {
        let answer = match outcome {
            Ok(answer) => answer,
            Err(error) => return failed_call(address, error),
        };
        let finding = Finding::new("peer", format!("{address} answers in {:.1?}", answer.took));
        if let Some((other, _)) = answers().find(|(_, it)| it.cluster != answer.cluster) {
            finding.fail(format!(
                "{address} and {other} are nodes of different clusters; list only one cluster's \
                 nodes in --join"
            ))
        } else if answer.took > election / 2 {
            finding.warn(format!(
                "{address} is slow to answer; raise --election-timeout on every node"
            ))
        } else {
            finding
        }
    };
    let furthest = answers().max_by_key(|(_, it)| it.clock_offset_ms.unsigned_abs());
    let clock = furthest.map(|(address, answer)| clock(address, answer.clock_offset_ms));
    readings.iter().map(judge).chain(clock).collect()
}

fn failed_call(address: &str, error: &CallError) -> Finding {
    let cause = error.at(address);
    match error {
        CallError::Unreachable(_) => Finding::new("peer", format!("{address} does not answer"))
            .warn(format!(
                "{cause}; start that node, or open its port to this machine"
            )),
        _ => Finding::new("peer", format!("{address} refuses this node")).fail(cause.to_string()),
    }
}

fn clock(address: &str, offset_ms: i64) -> Finding {
    let found =
        format!("the largest offset from this machine's clock is {offset_ms:+} ms, on {address}");
    let finding = Finding::new("clock", found);
    match offset_ms.unsigned_abs() > MAX_CLOCK_OFFSET_MS {
        true => finding.warn(
            "synchronise every node's clock with NTP; a node whose clock differs from the majority \
             by more than 5 s cannot become the primary",
        ),
        false => finding,
    }
}

#[cfg(test)]
mod tests {
    use super::super::advice::Status;
    use super::*;

    fn statuses(answers: [(u64, u64, i64); 2]) -> Vec<Status> {
        let reading = |(cluster, took_ms, clock_offset_ms)| {
            let answer = Answer {
                cluster: ClusterId(cluster),
                took: Duration::from_millis(took_ms),
                clock_offset_ms,
            };
            ("box:1".to_owned(), Ok(answer))
        };
        let findings = evaluate(&answers.map(reading), Duration::from_millis(400));
        findings.iter().map(|it| it.status).collect()
    }

    #[test]
    fn slow_peer_wrong_clock_and_second_cluster_are_each_found() {
        use Status::{Fail, Ok, Warn};
        assert_eq!(statuses([(1, 5, 900), (1, 5, -900)]), [Ok, Ok, Ok]);
        assert_eq!(statuses([(1, 5, 0), (1, 300, 0)]), [Ok, Warn, Ok]);
        assert_eq!(statuses([(1, 5, 900), (1, 5, -7000)]), [Ok, Ok, Warn]);
        assert_eq!(statuses([(1, 5, 0), (2, 5, 0)]), [Fail, Fail, Ok]);
    }
}
