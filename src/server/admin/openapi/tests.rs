use super::operations::OPERATIONS;
use super::*;
use crate::model::limits::{MAX_BATCH_MESSAGES, MAX_WAIT_MS};

#[test]
fn every_route_is_described_under_an_id_of_its_own() {
    let document = document();
    let mut ids = BTreeSet::new();
    // The console's files are not part of the API.
    for Route { method, path, .. } in ROUTES
        .iter()
        .filter(|route| !route.handler_name.starts_with("console::"))
    {
        let id = document["paths"][path][method.as_str().to_lowercase()]["operationId"].as_str();
        let id = id.unwrap_or_else(|| {
            panic!("{method} {path} is not described; add it to openapi/operations.rs")
        });
        assert!(ids.insert(id), "{id} is the id of two routes");
    }
}

#[test]
fn nothing_is_described_that_has_no_route() {
    for (handler, ..) in OPERATIONS {
        assert!(
            ROUTES.iter().any(|route| route.handler_name == *handler),
            "no route leads to {handler}"
        );
    }
}

/// The generator adds a number to a duplicate name, and a new route could change that number.
#[test]
fn no_two_types_share_a_name() {
    for name in document()["components"]["schemas"]
        .as_object()
        .unwrap()
        .keys()
    {
        assert!(
            !name.ends_with(char::is_numeric),
            "{name} needs a #[schemars(rename)]"
        );
    }
}

/// Calls `check` on `value` and on everything within it, with a JSON pointer to each. It skips the
/// keywords that only restrict an object, because generators create no model for them.
fn visit(value: &Value, pointer: &str, check: &impl Fn(&Value, &str)) {
    check(value, pointer);
    for (key, inner) in value.as_object().into_iter().flatten() {
        if !["allOf", "not", "if", "then", "else", "examples"].contains(&key.as_str())
            && value.get("$ref").is_none()
        {
            visit(inner, &format!("{pointer}/{key}"), check);
        }
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        visit(inner, &format!("{pointer}/{index}"), check);
    }
}

#[test]
fn every_object_and_enum_is_a_named_component() {
    visit(&document(), "", &|schema: &Value, pointer: &str| {
        let is_object = schema["type"] == "object" || schema["type"][0] == "object";
        let is_component = pointer
            .strip_prefix("/components/schemas/")
            .is_some_and(|name| !name.contains('/'));
        assert!(
            is_component || !(is_object || schema["enum"].is_array()),
            "{pointer} has no name; remove its #[schemars(inline)], or give it a title"
        );
    });
}

/// A generated client would send each default, and so reset the settings that its caller left out.
#[test]
fn no_field_of_a_body_has_a_default_keyword() {
    visit(
        &document()["components"],
        "",
        &|schema: &Value, pointer: &str| {
            assert!(schema.get("default").is_none(), "{pointer} has a default");
        },
    );
}

#[test]
fn limits_and_defaults_are_stated_in_bodies_and_queries() {
    let document = document();
    let schemas = &document["components"]["schemas"];
    let list = &document["paths"]["/v1/queues"]["get"];
    assert_eq!(
        schemas["LeaseRequest"]["properties"]["waitMs"]["maximum"],
        MAX_WAIT_MS
    );
    assert_eq!(
        schemas["AckRequest"]["properties"]["receipts"]["maxItems"],
        MAX_BATCH_MESSAGES
    );
    let lease_ms = &schemas["QueueConfig"]["properties"]["leaseMs"];
    let description = lease_ms["description"].as_str().unwrap();
    assert!(description.ends_with("Default: `30000`."), "{description}");
    let limit = list["parameters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "limit")
        .unwrap();
    assert_eq!(
        [&limit["schema"]["default"], &limit["schema"]["maximum"]],
        [100, 1000]
    );
}
