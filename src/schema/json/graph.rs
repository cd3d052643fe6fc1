//! A schema as a graph of subschemas, in the words of draft 2020-12, with references resolved. Of
//! the annotations, only `default` is kept.
//!
//! It is built before the library has checked the schema, so it skips what is malformed.

use std::collections::{BTreeMap, HashSet, VecDeque};

use jsonschema::json::cmp;
use serde_json::Value;

use super::keywords::{self, CHOICES, CONDITIONAL, SubschemaLayout, UNCONDITIONAL};
pub use super::link::Id;
use super::link::Subschema;
use crate::schema::budget::StepBudget;
use crate::schema::fault::CheckResult;

pub struct Graph {
    /// The schema itself is the first.
    pub nodes: Vec<Node>,
    /// Each node's `default`. It is no keyword of the node, since it does not limit values.
    pub defaults: Vec<Option<Value>>,
}

/// A subschema's keywords. `true` has none, and `false` is an empty `enum`.
#[derive(Default)]
pub struct Node(pub BTreeMap<&'static str, Argument>);

pub enum Argument {
    Value(Value),
    One(Id),
    List(Vec<Id>),
    Named(BTreeMap<String, Id>),
}

impl Node {
    pub fn has(&self, keyword: &str) -> bool {
        self.0.contains_key(keyword)
    }

    pub fn is_false(&self) -> bool {
        self.value("enum")
            .and_then(Value::as_array)
            .is_some_and(Vec::is_empty)
    }

    pub fn value(&self, keyword: &str) -> Option<&Value> {
        if let Argument::Value(value) = self.0.get(keyword)? {
            Some(value)
        } else {
            None
        }
    }

    /// The keyword's subschemas, however it holds them.
    pub fn subschemas(&self, keyword: &str) -> impl Iterator<Item = Id> {
        self.0
            .get(keyword)
            .into_iter()
            .flat_map(Argument::subschemas)
    }

    pub fn named(&self, keyword: &str) -> &BTreeMap<String, Id> {
        static NONE: BTreeMap<String, Id> = BTreeMap::new();
        if let Some(Argument::Named(named)) = self.0.get(keyword) {
            named
        } else {
            &NONE
        }
    }

    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.value("required")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// The names of properties that it speaks of.
    pub fn mentioned(&self) -> impl Iterator<Item = &str> {
        let dependent = self.value("dependentRequired").and_then(Value::as_object);
        let dependent = dependent.into_iter().flatten().flat_map(|(name, others)| {
            let others = others.as_array().into_iter().flatten();
            others.filter_map(Value::as_str).chain([name.as_str()])
        });
        ["properties", "dependencies", "dependentSchemas"]
            .into_iter()
            .flat_map(|keyword| self.named(keyword).keys().map(String::as_str))
            .chain(self.required())
            .chain(dependent)
    }
}

impl Argument {
    pub fn subschemas(&self) -> impl Iterator<Item = Id> {
        let (listed, named) = match self {
            Self::Value(_) => (&[][..], None),
            Self::One(id) => (std::slice::from_ref(id), None),
            Self::List(ids) => (&ids[..], None),
            Self::Named(named) => (&[][..], Some(named)),
        };
        listed
            .iter()
            .chain(named.into_iter().flat_map(BTreeMap::values))
            .copied()
    }
}

impl Graph {
    pub fn new(subschemas: &[Subschema<'_>]) -> Self {
        let default = |it: &Subschema<'_>| it.source.get("default").cloned();
        Self {
            nodes: subschemas.iter().map(node).collect(),
            defaults: subschemas.iter().map(default).collect(),
        }
    }

    /// The subschemas that a value may have to fit, besides the `parts` that it does fit. They are
    /// the parts' conditional ones, `more`, and all that those apply in place.
    pub fn besides(
        &self,
        parts: &[Id],
        mut more: Vec<Id>,
        budget: &StepBudget,
    ) -> CheckResult<Vec<Id>> {
        let inner = |id: Id, keywords: &'static [&str]| {
            keywords
                .iter()
                .flat_map(move |it| self.nodes[id].subschemas(it))
        };
        more.extend(parts.iter().flat_map(|part| inner(*part, CONDITIONAL)));
        let mut seen: HashSet<Id> = parts.iter().copied().collect();
        let mut found = Vec::new();
        while let Some(id) = more.pop() {
            budget.spend(4)?;
            if seen.insert(id) {
                found.push(id);
                more.extend(
                    [UNCONDITIONAL, CHOICES, CONDITIONAL]
                        .iter()
                        .flat_map(|it| inner(id, it)),
                );
            }
        }
        Ok(found)
    }

    /// The names of properties that any of these subschemas speaks of.
    pub fn mentioned(
        &self,
        ids: impl IntoIterator<Item = Id>,
        budget: &StepBudget,
    ) -> CheckResult<HashSet<&str>> {
        let mut names = HashSet::new();
        for id in ids {
            budget.spend(1)?;
            for name in self.nodes[id].mentioned() {
                budget.spend(2)?;
                names.insert(name);
            }
        }
        Ok(names)
    }

    /// The `default` of the first of these subschemas that has one, itself or through `$ref` and
    /// `allOf`.
    pub fn default_of(
        &self,
        mut pending: VecDeque<Id>,
        budget: &StepBudget,
    ) -> CheckResult<Option<&Value>> {
        while let Some(id) = pending.pop_front() {
            budget.spend(1)?;
            if let Some(default) = &self.defaults[id] {
                return Ok(Some(default));
            }
            pending.extend(
                self.nodes[id]
                    .subschemas("$ref")
                    .chain(self.nodes[id].subschemas("allOf")),
            );
        }
        Ok(None)
    }
}

fn node(subschema: &Subschema<'_>) -> Node {
    let only = |keyword, value| Node([(keyword, Argument::Value(value))].into());
    match subschema.source {
        Value::Object(_) => Node(arguments(subschema)),
        Value::Bool(false) => only("enum", Value::Array(Vec::new())),
        // Under "dependencies", a list of names stands for a schema that requires them.
        list @ Value::Array(_) => only("required", list.clone()),
        _ => Node::default(),
    }
}

fn arguments(subschema: &Subschema<'_>) -> BTreeMap<&'static str, Argument> {
    let id_of = |inner| subschema.id_of(inner);
    let mut node = BTreeMap::new();
    if !subschema.targets.is_empty() {
        node.insert("$ref", Argument::List(subschema.targets.clone()));
    }
    for (keyword, value) in keywords::in_force(subschema.source, subschema.draft) {
        let argument = match keywords::holding(keyword, value) {
            SubschemaLayout::None => Argument::Value(value.clone()),
            SubschemaLayout::One => Argument::One(id_of(value)),
            SubschemaLayout::List(list) => Argument::List(list.iter().map(id_of).collect()),
            SubschemaLayout::Named(named) => Argument::Named(
                named
                    .iter()
                    .map(|(name, it)| (name.clone(), id_of(it)))
                    .collect(),
            ),
        };
        let keyword = match keyword {
            "items" if value.is_array() => "prefixItems",
            "additionalItems" => "items",
            same => same,
        };
        node.insert(keyword, argument);
    }
    if let Some(Argument::Value(constant)) = node.remove("const") {
        let listed = subschema.source["enum"].as_array();
        let is_allowed =
            listed.is_none_or(|values| values.iter().any(|it| cmp::equal(it, &constant)));
        let values = Value::from_iter(is_allowed.then_some(constant));
        node.insert("enum", Argument::Value(values));
    }
    // In draft 4 these are flags on the other bound.
    for (exclusive, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if let Some(&Argument::Value(Value::Bool(is_exclusive))) = node.get(exclusive) {
            node.remove(exclusive);
            let moved = is_exclusive.then(|| node.remove(bound)).flatten();
            node.extend(moved.map(|bound| (exclusive, bound)));
        }
    }
    node
}
