//! Writes linked subschemas out again for the validator, with each reference as a plain pointer.
//!
//! The limits on a check are worked out from our own links. Had the library resolved the user's
//! references by itself, it might have followed one elsewhere, and outside those limits.

use std::collections::{BTreeMap, BTreeSet};

use jsonschema::{Draft, Registry};
use serde_json::{Map, Value, json};

use super::keywords::{self, SubschemaLayout};
use super::link::{Id, Subschema};
use super::look_around::LookArounds;
use crate::schema::fault::{CheckResult, SchemaFault};

pub struct Bundle {
    pub root: Value,
    /// One document for each draft, with the subschemas that references lead to.
    pub registry: Registry<'static>,
}

struct Writer<'a> {
    subschemas: &'a [Subschema<'a>],
    look_arounds: &'a LookArounds,
    /// These are written once, in their draft's document, and are referred to elsewhere.
    shared: BTreeSet<Id>,
}

impl Bundle {
    pub fn new(subschemas: &[Subschema<'_>], look_arounds: &LookArounds) -> CheckResult<Self> {
        let targets = subschemas.iter().flat_map(|it| it.targets.iter().copied());
        let in_another_draft = subschemas.iter().flat_map(|outer| {
            outer
                .inner_ids()
                .filter(|id| subschemas[*id].draft != outer.draft)
        });
        let writer = Writer {
            subschemas,
            look_arounds,
            shared: targets.chain(in_another_draft).chain([0]).collect(),
        };
        let mut definitions = BTreeMap::<Draft, Map<String, Value>>::new();
        for &id in &writer.shared {
            let of_draft = definitions.entry(subschemas[id].draft).or_default();
            of_draft.insert(id.to_string(), writer.written_out(id));
        }
        let documents = definitions.into_iter().map(|(draft, definitions)| {
            let document = Value::from_iter([("definitions", definitions)]);
            (uri_of(draft), draft.create_resource(document))
        });
        let registry = Registry::new()
            .extend(documents)
            .and_then(|it| it.prepare());
        Ok(Self {
            root: writer.in_place(0),
            registry: registry.map_err(SchemaFault::new)?,
        })
    }
}

fn uri_of(draft: Draft) -> String {
    format!("tolva:///{draft:?}")
}

impl Writer<'_> {
    fn pointer(&self, id: Id) -> String {
        format!("{}#/definitions/{id}", uri_of(self.subschemas[id].draft))
    }

    fn in_place(&self, id: Id) -> Value {
        match self.shared.contains(&id) {
            true => json!({"$ref": self.pointer(id)}),
            false => self.written_out(id),
        }
    }

    fn written_out(&self, id: Id) -> Value {
        let subschema = &self.subschemas[id];
        if !subschema.source.is_object() {
            return subschema.source.clone();
        }
        let inner = |source| self.in_place(subschema.id_of(source));
        let mut written = Map::new();
        for (keyword, argument) in keywords::in_force(subschema.source, subschema.draft) {
            let argument = match keywords::holding(keyword, argument) {
                SubschemaLayout::None => argument.clone(),
                SubschemaLayout::One => inner(argument),
                SubschemaLayout::List(list) => list.iter().map(inner).collect(),
                SubschemaLayout::Named(named) => named
                    .iter()
                    .map(|(name, it)| (name.clone(), inner(it)))
                    .collect(),
            };
            written.insert(keyword.to_owned(), argument);
        }
        if let Some(&target) = subschema.targets.first() {
            written.insert("$ref".to_owned(), self.pointer(target).into());
        }
        // It has both `$ref` and a dynamic reference.
        let mut more = Vec::from_iter(subschema.targets.get(1).map(|it| self.in_place(*it)));
        more.extend(self.look_arounds.take_over(&mut written));
        if !more.is_empty()
            && let Value::Array(all) = written.entry("allOf").or_insert(json!([]))
        {
            all.extend(more);
        }
        Value::Object(written)
    }
}
