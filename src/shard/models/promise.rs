//! A [`Promise`] that is resolved while its readers begin to wait.

use shuttle::future::block_on;

use super::checker::{check, spawn};
use crate::ErrorKind;
use crate::shard::promise::{Promise, Resolver};

fn wait(promise: &Promise<u32>) -> Result<u32, ErrorKind> {
    let outcome = block_on(promise.outcome());
    outcome.as_ref().copied().map_err(|error| error.kind())
}

#[test]
fn every_reader_gets_the_outcome() {
    check(|| {
        let resolver = Resolver::default();
        let readers = [(); 2].map(|()| spawn(&resolver.promise(), |promise| wait(promise)));
        resolver.resolve(Ok(7));
        for reader in readers {
            assert_eq!(reader.join().unwrap(), Ok(7));
        }
    });
}

#[test]
fn reader_gets_an_error_if_the_resolver_is_dropped() {
    check(|| {
        let resolver = Resolver::default();
        let reader = spawn(&resolver.promise(), |promise| wait(promise));
        drop(resolver);
        assert_eq!(reader.join().unwrap(), Err(ErrorKind::Failed));
    });
}
