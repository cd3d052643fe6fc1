//! A schema as a graph of subschemas, in the words of draft 2020-12, with references resolved. Of
//! the annotations, only `default` is kept.
//!
//! It is built before the library has checked the schema, so it skips what is malformed.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, SchemaFault};

const OF_ONE_SCHEMA: &[&str] = &[
    "additionalProperties",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const OF_A_LIST: &[&str] = &["allOf", "anyOf", "oneOf", "prefixItems"];
const OF_NAMED_SCHEMAS: &[&str] = &[
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
const OF_A_VALUE: &[&str] = &[
    "contentEncoding",
    "dependentRequired",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "required",
    "type",
    "uniqueItems",
];

/// A place in [`Graph::nodes`].
pub type Id = usize;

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
    pub fn new(root: &Value, draft: Draft) -> CheckResult<Self> {
        let mut builder = Builder {
            root,
            draft,
            reached: Vec::new(),
            ids: HashMap::new(),
        };
        builder.id_of(root, false);
        let mut nodes = Vec::new();
        while let Some(&(source, is_embedded)) = builder.reached.get(nodes.len()) {
            nodes.push(builder.node(source, is_embedded)?);
        }
        let defaults = builder
            .reached
            .iter()
            .map(|(source, _)| source.get("default").cloned())
            .collect();
        Ok(Self { nodes, defaults })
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

struct Builder<'a> {
    root: &'a Value,
    draft: Draft,
    /// Each subschema, and whether it is within one that has an `$id` of its own.
    reached: Vec<(&'a Value, bool)>,
    ids: HashMap<*const Value, Id>,
}

impl<'a> Builder<'a> {
    fn id_of(&mut self, source: &'a Value, is_embedded: bool) -> Id {
        let is_embedded = is_embedded || self.starts_a_resource(source);
        *self.ids.entry(source).or_insert_with(|| {
            self.reached.push((source, is_embedded));
            self.reached.len() - 1
        })
    }

    fn uri_of(&self, source: &'a Value) -> Option<&'a str> {
        let id = source
            .get(if self.draft == Draft::Draft4 {
                "id"
            } else {
                "$id"
            })?
            .as_str()?;
        id.split('#').next().filter(|uri| !uri.is_empty())
    }

    fn starts_a_resource(&self, source: &'a Value) -> bool {
        !std::ptr::eq(source, self.root) && self.uri_of(source).is_some()
    }

    fn node(&mut self, source: &'a Value, is_embedded: bool) -> CheckResult<Node> {
        let only = |keyword, value| Ok(Node([(keyword, Argument::Value(value))].into()));
        match source {
            Value::Object(_) if self.draft.detect(source) != self.draft => Err(SchemaFault::new(
                "a part of it has another $schema; use one draft throughout",
            )),
            Value::Object(keywords) => self.keywords(keywords, is_embedded),
            Value::Bool(false) => only("enum", Value::Array(Vec::new())),
            // Under "dependencies", a list of names stands for a schema that requires them.
            Value::Array(_) => only("required", source.clone()),
            _ => Ok(Node::default()),
        }
    }

    fn keywords(&mut self, source: &'a Map<String, Value>, is_embedded: bool) -> CheckResult<Node> {
        let draft = self.draft;
        let get = |keyword: &str| {
            source
                .get(keyword)
                .filter(|_| draft.is_known_keyword(keyword))
        };
        if get("$dynamicRef").or(get("$recursiveRef")).is_some() {
            return Err(SchemaFault::new(
                "$dynamicRef and $recursiveRef are not supported; use $ref",
            ));
        }
        let mut node = BTreeMap::new();
        if let Some(Value::String(reference)) = get("$ref") {
            node.insert("$ref", Argument::One(self.resolve(reference, is_embedded)?));
            if draft <= Draft::Draft7 {
                return Ok(Node(node));
            }
        }
        let mut id_of = |source| self.id_of(source, is_embedded);
        let given = |keywords: &'static [&str]| {
            keywords
                .iter()
                .filter_map(|keyword| Some((*keyword, get(keyword)?)))
        };
        node.extend(
            given(OF_A_VALUE).map(|(keyword, value)| (keyword, Argument::Value(value.clone()))),
        );
        for (keyword, value) in given(OF_ONE_SCHEMA).chain(given(OF_A_LIST)) {
            match value {
                Value::Array(list) => {
                    let keyword = if keyword == "items" {
                        "prefixItems"
                    } else {
                        keyword
                    };
                    node.insert(
                        keyword,
                        Argument::List(list.iter().map(&mut id_of).collect()),
                    )
                }
                one => node.insert(keyword, Argument::One(id_of(one))),
            };
        }
        if let (Some(Value::Array(_)), Some(rest)) = (get("items"), get("additionalItems")) {
            node.insert("items", Argument::One(id_of(rest)));
        }
        for (keyword, value) in given(OF_NAMED_SCHEMAS) {
            let named = value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, it)| (name.clone(), id_of(it)));
            node.insert(keyword, Argument::Named(named.collect()));
        }
        if let Some(constant) = get("const") {
            let is_allowed = get("enum")
                .and_then(Value::as_array)
                .is_none_or(|values| values.contains(constant));
            node.insert(
                "enum",
                Argument::Value(Value::from_iter(is_allowed.then(|| constant.clone()))),
            );
        }
        // In draft 4 these are flags on the other bound.
        for (exclusive, bound) in [
            ("exclusiveMinimum", "minimum"),
            ("exclusiveMaximum", "maximum"),
        ] {
            if let Some(Value::Bool(is_exclusive)) = get(exclusive) {
                node.remove(exclusive);
                let moved = is_exclusive.then(|| node.remove(bound)).flatten();
                node.extend(moved.map(|bound| (exclusive, bound)));
            }
        }
        Ok(Node(node))
    }

    fn resolve(&mut self, reference: &str, is_embedded: bool) -> CheckResult<Id> {
        let fault =
            |what: &str| SchemaFault::new(format_args!("the $ref \"{reference:.120}\" {what}"));
        let (uri, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        if !uri.is_empty() && Some(uri) != self.uri_of(self.root) {
            return Err(fault(
                "leads out of the schema, and nothing is ever fetched; copy its target into $defs",
            ));
        }
        let pointer = percent_decode_str(fragment).decode_utf8_lossy();
        if is_embedded || !(pointer.is_empty() || pointer.starts_with('/')) {
            return Err(fault(
                "depends on an anchor or an inner $id; write it from the root, as \"#/$defs/name\"",
            ));
        }
        let target = self
            .root
            .pointer(&pointer)
            .ok_or_else(|| fault("leads nowhere"))?;
        let mut above = pointer
            .match_indices('/')
            .filter_map(|(end, _)| self.root.pointer(&pointer[..end]));
        let is_embedded = above.any(|source| self.starts_a_resource(source));
        Ok(self.id_of(target, is_embedded))
    }
}
