//! Tables of cases for each format: bodies, changes, and what must not hold up or bring down a
//! shard.

mod avro;
mod editions;
mod histories;
mod json_bodies;
mod json_changes;
mod json_references;
mod patterns;
mod protobuf;
mod references;

use proptest::prelude::*;

use super::Schemas;
use crate::model::property;
use crate::{Compatibility, ErrorKind, Result, Schema};

/// How one direction of a change is judged. The text is a part of the reason.
#[derive(Clone, Copy, Debug)]
enum Expected {
    Yes,
    No(&'static str),
    Unknown(&'static str),
}

fn add(schemas: &mut Schemas, schema: Schema) -> Result<()> {
    schemas
        .successor("t", schema)
        .map(|version| schemas.insert(version))
}

#[track_caller]
fn with(schema: Schema) -> Schemas {
    let mut schemas = Schemas::default();
    add(&mut schemas, schema).unwrap();
    schemas
}

/// An empty `fault` means that the body fits.
#[track_caller]
fn assert_body(schemas: &Schemas, body: impl AsRef<[u8]>, fault: &str) {
    let body = body.as_ref();
    let outcome = schemas.check("t", None, Some(body));
    let shown = body[..body.len().min(200)].escape_ascii();
    match outcome.map_err(|error| error.to_string()) {
        Ok(_) => assert!(
            fault.is_empty(),
            "{shown} fits, and should fail with {fault:?}"
        ),
        Err(error) => assert!(
            !fault.is_empty() && error.contains(fault) && error.len() < 1000,
            "{shown}: {error}"
        ),
    }
}

#[track_caller]
fn assert_unusable(schema: Schema, fault: &str) {
    let error = add(&mut Schemas::default(), schema)
        .expect_err(fault)
        .to_string();
    assert!(
        error.contains(fault) && error.len() < 1000,
        "{fault:?} is not in: {error}"
    );
}

/// Checks the change under all four modes, given how it is judged backward and forward.
fn assert_change(name: &str, old: Schema, new: Schema, backward: Expected, forward: Expected) {
    let old = with(old);
    let full = if matches!(backward, Expected::Yes) {
        forward
    } else {
        backward
    };
    let modes = [
        (Compatibility::Backward, backward),
        (Compatibility::Forward, forward),
        (Compatibility::Full, full),
        (Compatibility::None, Expected::Yes),
    ];
    for (mode, expected) in modes {
        let outcome = add(&mut old.clone(), new.clone().compatibility(mode));
        let says = |verdict, reason| {
            let has = |error: &crate::Error, words: &str| error.to_string().contains(words);
            outcome.as_ref().is_err_and(|it| {
                it.kind() == ErrorKind::Conflict && has(it, verdict) && has(it, reason)
            })
        };
        let is_as_expected = match expected {
            Expected::Yes => outcome.is_ok(),
            Expected::No(reason) => says("schema is not", reason),
            Expected::Unknown(reason) => says("cannot be shown", reason),
        };
        assert!(
            is_as_expected,
            "{name}, {mode:?}: expected {expected:?}, got {outcome:?}"
        );
    }
}

/// Damages a body that fits in many ways. Some must be refused, and none may panic.
fn assert_survives_damage(schemas: &Schemas, body: &[u8]) {
    // About half of the bodies are cut short too.
    let damaged = property::mutated(body.to_vec(), 3, any::<u8>());
    let refused = property::count(5000, (damaged, 1..body.len() * 2), |(mut body, length)| {
        body.truncate(length);
        schemas.check("t", None, Some(&body)).is_err()
    });
    assert!(refused > 2500, "only {refused} were refused");
}

#[test]
fn change_of_format_is_compatible_with_nothing() {
    let differ = Expected::No("have different formats");
    assert_change(
        "format",
        Schema::json_schema("{}"),
        Schema::avro("\"int\""),
        differ,
        differ,
    );
}
