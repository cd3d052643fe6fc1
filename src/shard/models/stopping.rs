//! Threads that call on a broker while it stops.

use shuttle::future::block_on;

use super::checker::{check, spawn};
use super::shared_state;
use crate::{Error, ErrorKind};

#[test]
fn command_that_is_sent_while_its_shard_ends_is_refused() {
    check(|| {
        let shared = shared_state();
        let caller = spawn(&shared, |shared| block_on(shared.run(0, async |_| Ok(()))));
        shared.end(0);
        assert!(caller.join().unwrap().is_err());
    });
}

#[test]
fn waiter_hears_of_a_close() {
    check(|| {
        let shared = shared_state();
        let waiter = spawn(&shared, |shared| block_on(shared.stopping()));
        shared.close();
        waiter.join().unwrap();
    });
}

#[test]
fn waiter_hears_of_a_failure() {
    check(|| {
        let shared = shared_state();
        let waiter = spawn(&shared, |shared| block_on(shared.stopping()));
        shared.fail(&Error::new(ErrorKind::Failed, "a sync failed"));
        waiter.join().unwrap();
    });
}
