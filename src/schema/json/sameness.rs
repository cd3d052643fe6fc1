//! Whether a part of the reader's schema gives the same verdict as a part of the writer's, on every
//! value that the writer sends. This is how keywords that cannot be reasoned about are compared.
//!
//! Two parts are the same if they are equal, except that the reader may declare more properties. A
//! property that the writer never sends changes no verdict, even under `not`, `oneOf` or
//! `unevaluatedProperties`. The writer is trusted not to send one that it does not mention for that
//! object.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use jsonschema::json::cmp;
use serde_json::Value;

use super::case::JsonKind;
use super::graph::{Argument, Graph, Id, Node};
use super::keywords::is_in_place;
use super::meter::size_steps;
use crate::schema::budget::StepBudget;
use crate::schema::fault::CheckResult;

/// Under these, a subschema that takes fewer values can make the whole take more.
const NOT_MONOTONIC: &[&str] = &["not", "if", "oneOf", "contains"];
const OF_PROPERTIES: &[&str] = &[
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
];
const OF_ITEMS: &[&str] = &["prefixItems", "items", "contains", "unevaluatedItems"];

pub struct Equivalence<'a> {
    reader: &'a Graph,
    writer: &'a Graph,
    budget: &'a StepBudget,
    /// Every name that the writer mentions, for any object. `None` if it lists objects as values.
    all_mentioned: OnceCell<Option<HashSet<&'a str>>>,
}

/// What is known of the value that two parts are compared on.
pub struct Context<'a> {
    /// Subschemas of the writer that it fits, with one branch of each of their choices.
    pub parts: &'a [Id],
    /// Further ones, whose choices are still open.
    pub others: &'a [Id],
    pub kind: Option<JsonKind>,
    pub is_trusting: bool,
    /// Whether a subschema of the reader is known to refuse it.
    pub is_disjoint: &'a dyn Fn(Id) -> CheckResult<bool>,
}

/// A place in [`Walk::locations`]. `None` while locations are not followed.
type LocationId = Option<usize>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    /// It applies to the value of the [`Context`].
    Outermost,
    Inner,
    /// It is in a branch of a `oneOf` that the value does not fit, so the reader's may take less.
    Excluded,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Position {
    writer: Id,
    location: LocationId,
    role: Role,
    /// The kind of the value there, if it is known.
    kind: Option<JsonKind>,
}

/// The way from a value to one that is inside it.
#[derive(Clone, Copy)]
enum Way<'a> {
    Property(&'a str),
    AnyProperty,
    AnyItem,
}

impl<'a> Equivalence<'a> {
    pub fn new(reader: &'a Graph, writer: &'a Graph, budget: &'a StepBudget) -> Self {
        Self {
            reader,
            writer,
            budget,
            all_mentioned: OnceCell::new(),
        }
    }

    pub fn of_values(&self, one: &Value, other: &Value) -> CheckResult<bool> {
        self.budget
            .spend(1 + size_steps(one) / 8)
            .map(|()| cmp::equal(one, other))
    }

    pub fn of_subschemas(
        &self,
        reader: Id,
        writer: Id,
        context: &Context<'_>,
    ) -> CheckResult<bool> {
        Ok(self.of_defaults(reader, writer)?
            && self.of_keywords(&self.reader.nodes[reader], writer, None, context)?)
    }

    /// Compares these `keywords`, or all of them.
    pub fn of_keywords(
        &self,
        reader: &Node,
        writer: Id,
        keywords: Option<&[&'static str]>,
        context: &Context<'_>,
    ) -> CheckResult<bool> {
        let mut walk = Walk {
            sameness: self,
            context,
            pending: Vec::new(),
            locations: Vec::new(),
            location_ids: HashMap::new(),
            needs_locations: false,
        };
        // Following locations costs more. It is needed only if the reader adds a name that the
        // writer has for some object.
        if !walk.run(reader, writer, keywords, None)? {
            return Ok(false);
        }
        if !walk.needs_locations {
            return Ok(true);
        }
        let mut outermost =
            self.writer
                .besides(context.parts, context.others.to_vec(), self.budget)?;
        outermost.extend(context.parts);
        let location = walk.location_of(outermost);
        walk.run(reader, writer, keywords, location)
    }

    /// A side that states no default agrees with any.
    fn of_defaults(&self, reader: Id, writer: Id) -> CheckResult<bool> {
        match (&self.reader.defaults[reader], &self.writer.defaults[writer]) {
            (Some(reads), Some(writes)) => self.of_values(reads, writes),
            _ => Ok(true),
        }
    }

    fn may_send_anywhere(&self, name: &str) -> bool {
        let nodes = &self.writer.nodes;
        let all = self.all_mentioned.get_or_init(|| {
            (!nodes.iter().any(lists_containers))
                .then(|| nodes.iter().flat_map(Node::mentioned).collect())
        });
        all.as_ref().is_none_or(|names| names.contains(name))
    }
}

/// The properties in a listed value are sent without being mentioned.
fn lists_containers(node: &Node) -> bool {
    let listed = node.value("enum").and_then(Value::as_array);
    listed.is_some_and(|values| values.iter().any(|it| it.is_object() || it.is_array()))
}

struct Walk<'a, 'walk> {
    sameness: &'walk Equivalence<'a>,
    context: &'walk Context<'walk>,
    /// Subschemas of the reader, each with the writer's that it must be the same as.
    pending: Vec<(Id, Position)>,
    /// For a place in a value, the subschemas of the writer that may apply there.
    locations: Vec<Vec<Id>>,
    location_ids: HashMap<Vec<Id>, usize>,
    needs_locations: bool,
}

impl Walk<'_, '_> {
    fn run(
        &mut self,
        reader: &Node,
        writer: Id,
        keywords: Option<&[&'static str]>,
        location: LocationId,
    ) -> CheckResult<bool> {
        let sameness = self.sameness;
        let start = Position {
            writer,
            location,
            role: Role::Outermost,
            kind: self.context.kind,
        };
        let mut is_same = self.compare(reader, start, keywords)?;
        let mut seen = HashSet::new();
        while is_same && let Some((reader, position)) = self.pending.pop() {
            sameness.budget.spend(4)?;
            is_same = !seen.insert((reader, position))
                || (sameness.of_defaults(reader, position.writer)?
                    && self.compare(&sameness.reader.nodes[reader], position, None)?);
        }
        Ok(is_same)
    }

    /// Compares two nodes except for their subschemas, which become pending.
    fn compare(
        &mut self,
        reader: &Node,
        mut at: Position,
        keywords: Option<&[&'static str]>,
    ) -> CheckResult<bool> {
        let writer = &self.sameness.writer.nodes[at.writer];
        let kind = at.kind;
        let is_compared = |keyword: &str| {
            keywords.is_none_or(|it| it.contains(&keyword))
                && kind.is_none_or(|it| it.is_bound_by(keyword))
        };
        if writer.0.keys().any(|it| is_compared(it) && !reader.has(it)) {
            return Ok(false);
        }
        // Declaring a property exempts it from these.
        if at.role == Role::Excluded && reader.0.keys().any(|it| it.starts_with("unevaluated")) {
            at.role = Role::Inner;
        }
        for (&keyword, reads) in reader.0.iter().filter(|(it, _)| is_compared(it)) {
            let is_alike = match (reads, writer.0.get(keyword)) {
                (Argument::Named(_), _) if keyword == "properties" => {
                    self.properties(reader, at)?
                }
                (Argument::Value(reads), Some(Argument::Value(writes))) => {
                    self.sameness.of_values(reads, writes)?
                }
                (_, Some(writes)) => self.pair(keyword, reads, writes, at)?,
                (_, None) => false,
            };
            if !is_alike {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn pair(
        &mut self,
        keyword: &str,
        reads: &Argument,
        writes: &Argument,
        at: Position,
    ) -> CheckResult<bool> {
        let budget = self.sameness.budget;
        let is_alike = match (reads, writes) {
            (Argument::One(_), Argument::One(_)) => true,
            (Argument::List(one), Argument::List(other)) => {
                budget.take(one.len()) && one.len() == other.len()
            }
            (Argument::Named(one), Argument::Named(other)) => {
                budget.take(one.len()) && one.keys().eq(other.keys())
            }
            _ => false,
        };
        if !is_alike {
            return Ok(false);
        }
        let location = match keyword {
            _ if is_in_place(keyword) => at.location,
            _ if OF_ITEMS.contains(&keyword) => self.inside(at.location, Way::AnyItem)?,
            _ => self.inside(at.location, Way::AnyProperty)?,
        };
        let role = match at.role {
            Role::Outermost if is_in_place(keyword) => Role::Outermost,
            Role::Excluded if !NOT_MONOTONIC.contains(&keyword) => Role::Excluded,
            _ => Role::Inner,
        };
        let kind = at.kind.filter(|_| is_in_place(keyword));
        let Context {
            parts, is_disjoint, ..
        } = self.context;
        let is_chosen_from =
            keyword == "oneOf" && role == Role::Outermost && parts.contains(&at.writer);
        for (reader, writer) in reads.subschemas().zip(writes.subschemas()) {
            budget.spend(usize::from(is_chosen_from) * parts.len() / 8)?;
            let is_excluded = is_chosen_from && !parts.contains(&writer);
            if !(is_excluded && is_disjoint(reader)?) {
                let role = if is_excluded { Role::Excluded } else { role };
                self.pending.push((
                    reader,
                    Position {
                        writer,
                        location,
                        role,
                        kind,
                    },
                ));
            }
        }
        Ok(true)
    }

    fn properties(&mut self, reader: &Node, at: Position) -> CheckResult<bool> {
        let reads = reader.named("properties");
        let writes = self.sameness.writer.nodes[at.writer].named("properties");
        self.sameness.budget.spend(reads.len() + writes.len())?;
        if writes.keys().any(|name| !reads.contains_key(name)) {
            return Ok(false);
        }
        let added = Vec::from_iter(reads.keys().filter(|name| !writes.contains_key(*name)));
        let rest = reader.subschemas("additionalProperties").next();
        let only_narrows = rest.is_none_or(|id| self.sameness.reader.nodes[id].0.is_empty());
        let is_harmless = added.is_empty() || (at.role == Role::Excluded && only_narrows);
        if !is_harmless && self.may_send(at.location, &added)? {
            return Ok(false);
        }
        for (name, &writer) in writes {
            let position = Position {
                writer,
                location: self.inside(at.location, Way::Property(name))?,
                role: if at.role == Role::Excluded {
                    Role::Excluded
                } else {
                    Role::Inner
                },
                kind: None,
            };
            self.pending.push((reads[name], position));
        }
        Ok(true)
    }

    /// While locations are not followed, it says no, and notes whether that may be wrong.
    fn may_send(&mut self, location: LocationId, names: &[&String]) -> CheckResult<bool> {
        let Equivalence { writer, budget, .. } = *self.sameness;
        if !self.context.is_trusting {
            return Ok(true);
        }
        let Some(location) = location else {
            self.needs_locations |= names.iter().any(|it| self.sameness.may_send_anywhere(it));
            return Ok(false);
        };
        let ids = &self.locations[location];
        let mentioned = writer.mentioned(ids.iter().copied(), budget)?;
        Ok(names.iter().any(|it| mentioned.contains(it.as_str()))
            || ids.iter().any(|id| lists_containers(&writer.nodes[*id])))
    }

    fn inside(&mut self, location: LocationId, way: Way<'_>) -> CheckResult<LocationId> {
        let Equivalence { writer, budget, .. } = *self.sameness;
        let Some(location) = location else {
            return Ok(None);
        };
        let mut inner = Vec::new();
        let mut listing = Vec::new();
        for &id in &self.locations[location] {
            let node = &writer.nodes[id];
            budget.spend(
                2 + node
                    .value("enum")
                    .and_then(Value::as_array)
                    .map_or(0, Vec::len)
                    / 8,
            )?;
            let all_of =
                |keywords: &'static [&str]| keywords.iter().flat_map(|it| node.subschemas(it));
            match way {
                Way::Property(name) => match node.named("properties").get(name) {
                    Some(declared) => {
                        inner.extend(node.subschemas("patternProperties").chain([*declared]))
                    }
                    None => inner.extend(all_of(OF_PROPERTIES)),
                },
                Way::AnyProperty => {
                    inner.extend(node.subschemas("properties").chain(all_of(OF_PROPERTIES)))
                }
                Way::AnyItem => inner.extend(all_of(OF_ITEMS)),
            }
            // A listed value holds all that is inside it.
            listing.extend(lists_containers(node).then_some(id));
        }
        listing.extend(writer.besides(&[], inner, budget)?);
        Ok(self.location_of(listing))
    }

    fn location_of(&mut self, mut ids: Vec<Id>) -> LocationId {
        // One that only refers to another says nothing, and would keep equal locations apart.
        let nodes = &self.sameness.writer.nodes;
        ids.retain(|id| nodes[*id].0.keys().any(|keyword| *keyword != "$ref"));
        ids.sort_unstable();
        ids.dedup();
        let next = self.locations.len();
        let id = *self.location_ids.entry(ids.clone()).or_insert(next);
        self.locations.extend((id == next).then_some(ids));
        Some(id)
    }
}
