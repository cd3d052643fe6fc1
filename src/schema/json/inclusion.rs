//! Whether the reader's schema takes every value that the writer's does, with the same defaults for
//! what is left out.
//!
//! The writer's is split into cases, and each keyword of the reader's must follow from each case. A
//! keyword that cannot be reasoned about, such as `pattern` or `not`, passes only if the writer has
//! the very same one.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use jsonschema::json::cmp;
use serde_json::Value;

use super::case::{self, JsonKind, WriterCase};
use super::graph::{Argument, Graph, Id, Node};
use super::meter::size_steps;
use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, Finding, SchemaFault};

/// Keywords that mean something only together.
const GROUPS: &[&[&str]] = &[
    &["if", "then", "else"],
    &["contains", "minContains", "maxContains"],
    &["properties", "patternProperties", "additionalProperties"],
    &["prefixItems", "items"],
];

pub fn check(reader: &Graph, writer: &Graph) -> CheckResult {
    let assumed = RefCell::default();
    Inclusion {
        reader,
        writer,
        budget: StepBudget::new(),
        assumed,
    }
    .includes(0, vec![0])
}

struct Inclusion<'a> {
    reader: &'a Graph,
    writer: &'a Graph,
    budget: StepBudget,
    /// The comparisons in progress. If a recursive schema reaches one of them again, it is assumed
    /// to hold.
    assumed: RefCell<HashSet<(Id, Vec<Id>)>>,
}

impl<'a> Inclusion<'a> {
    /// Whether `reader` takes every value that all of `writers` take.
    fn includes(&self, reader: Id, writers: Vec<Id>) -> CheckResult {
        for writer in &writers {
            if self.are_same(vec![(reader, *writer)])? {
                return Ok(());
            }
        }
        let question = (reader, writers);
        if !self.assumed.borrow_mut().insert(question.clone()) {
            return Ok(());
        }
        let outcome = self
            .budget
            .nested(|| self.each_case(&question.1, &|case| self.takes(reader, case)));
        self.assumed.borrow_mut().remove(&question);
        outcome
    }

    fn each_case(
        &self,
        writers: &[Id],
        judge: &dyn Fn(&WriterCase<'_>) -> CheckResult,
    ) -> CheckResult {
        self.split(Vec::new(), writers.to_vec(), Vec::new(), judge)
    }

    /// Adds the `pending` subschemas to `parts`, and goes through each branch of their `choices`.
    fn split(
        &self,
        mut parts: Vec<&'a Node>,
        mut pending: Vec<Id>,
        mut choices: Vec<&'a Argument>,
        judge: &dyn Fn(&WriterCase<'_>) -> CheckResult,
    ) -> CheckResult {
        while let Some(part) = pending.pop().map(|id| &self.writer.nodes[id]) {
            self.budget.spend(4)?;
            pending.extend(part.subschemas("$ref").chain(part.subschemas("allOf")));
            choices.extend(
                ["anyOf", "oneOf"]
                    .iter()
                    .filter_map(|keyword| part.0.get(keyword)),
            );
            parts.push(part);
        }
        self.budget.spend(4 * parts.len())?;
        if let Some(choice) = choices.pop() {
            let branch = |id| self.split(parts.clone(), vec![id], choices.clone(), judge);
            return self
                .budget
                .nested(|| choice.subschemas().try_for_each(branch));
        }
        let judge = |kind: JsonKind, value| {
            self.budget.spend(parts.len())?;
            let is_possible = parts.iter().all(|part| kind.is_allowed_by(part));
            if is_possible {
                judge(&WriterCase {
                    parts: &parts,
                    kind,
                    value,
                })
            } else {
                Ok(())
            }
        };
        match parts
            .iter()
            .filter_map(|part| part.value("enum")?.as_array())
            .min_by_key(|values| values.len())
        {
            Some(values) => values
                .iter()
                .try_for_each(|value| judge(JsonKind::of(value), Some(value))),
            None => JsonKind::ALL.into_iter().try_for_each(|kind| match kind {
                JsonKind::Null => judge(kind, Some(&Value::Null)),
                JsonKind::Boolean => [&Value::Bool(false), &Value::Bool(true)]
                    .into_iter()
                    .try_for_each(|it| judge(kind, Some(it))),
                _ => judge(kind, None),
            }),
        }
    }

    fn takes(&self, id: Id, case: &WriterCase<'_>) -> CheckResult {
        let reader = &self.reader.nodes[id];
        self.budget
            .spend(4 * (1 + reader.0.len()) * (1 + case.parts.len()))?;
        if self.excludes(reader, case)? {
            return Err(SchemaFault::new(format_args!(
                "the writer may send {case}, and the reader does not take it"
            )));
        }
        for (&keyword, argument) in &reader.0 {
            let alone = [keyword];
            let group = GROUPS
                .iter()
                .copied()
                .find(|group| group.contains(&keyword))
                .unwrap_or(&alone);
            let is_first = group.iter().find(|keyword| reader.has(keyword)) == Some(&keyword);
            if is_first && case.kind.is_bound_by(keyword) && !self.is_shared(reader, group, case)? {
                self.follows(reader, keyword, argument, case)?;
            }
        }
        Ok(())
    }

    /// Whether the reader's `type` or `enum` rules out every value of the case.
    fn excludes(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult<bool> {
        let Some(listed @ Value::Array(values)) = reader.value("enum") else {
            return Ok(!case.kind.is_allowed_by(reader));
        };
        self.budget.spend(1 + size_steps(listed) / 8)?;
        let is_of_case = |it| {
            case.value.map_or_else(
                || JsonKind::of(it) == case.kind,
                |value| cmp::equal(it, value),
            )
        };
        Ok(!case.kind.is_allowed_by(reader) || !values.iter().any(is_of_case))
    }

    fn follows(
        &self,
        reader: &Node,
        keyword: &str,
        argument: &Argument,
        case: &WriterCase<'_>,
    ) -> CheckResult {
        let demand = |holds: bool, argument: &Value| match holds {
            true => Ok(()),
            false => Err(SchemaFault::new(format_args!(
                "the reader has {keyword} {argument}, and the writer may break it"
            ))),
        };
        match (keyword, argument) {
            ("type", _) | ("uniqueItems", Argument::Value(Value::Bool(false))) => Ok(()),
            ("enum", Argument::Value(values)) => demand(case.value.is_some(), values),
            ("uniqueItems", Argument::Value(flag)) => demand(false, flag),
            ("multipleOf", Argument::Value(divisor)) if case.is_multiple_of(divisor) => Ok(()),
            (_, Argument::Value(bound)) if let Some(holds) = case.is_within(keyword, bound) => {
                demand(holds, bound)
            }
            ("required", _) => {
                reader
                    .required()
                    .try_for_each(|name| match self.requires(case, name)? {
                        true => Ok(()),
                        false => Err(SchemaFault::new(
                            "the reader requires it, and the writer may leave it out",
                        )
                        .at(name)),
                    })
            }
            ("$ref" | "allOf", _) => argument
                .subschemas()
                .try_for_each(|id| self.takes(id, case)),
            ("anyOf", _) => self.branch_for(argument, case).map(drop),
            ("oneOf", _) => self.one_branch_for(argument, case),
            ("properties" | "additionalProperties", _) if !reader.has("patternProperties") => {
                self.properties(reader, case)
            }
            ("prefixItems" | "items", _) => self.items(reader, case),
            _ => {
                let keyword = if keyword == "properties" {
                    "patternProperties"
                } else {
                    keyword
                };
                Err(SchemaFault::undecided(format_args!(
                    "the reader's {keyword} is new or changed, and is not compared"
                )))
            }
        }
    }

    fn requires(&self, case: &WriterCase<'_>, name: &str) -> CheckResult<bool> {
        let listed = case
            .parts
            .iter()
            .filter_map(|part| part.value("required")?.as_array())
            .map(Vec::len);
        self.budget
            .spend(case.parts.len() + listed.sum::<usize>() / 8)
            .map(|()| case.requires(name))
    }

    fn properties(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult {
        let declared = reader.named("properties");
        let rest = reader.subschemas("additionalProperties").next();
        let of_writer = case.parts.iter().flat_map(|part| {
            part.named("properties")
                .keys()
                .map(String::as_str)
                .chain(part.required())
        });
        let is_listed = case.sends_only_what_it_declares();
        for name in BTreeSet::from_iter(declared.keys().map(String::as_str).chain(of_writer)) {
            let is_required = self.requires(case, name)?;
            let is_sent = is_required || !is_listed || case.declares(name);
            if let Some(reads) = declared.get(name).copied().or(rest).filter(|_| is_sent) {
                self.includes(reads, case.property(Some(name)))
                    .map_err(|fault| fault.at(name))?;
                if !is_required {
                    self.defaults(reads, case.property(Some(name)))
                        .map_err(|fault| fault.at(name))?;
                }
            }
        }
        // Always check the undeclared properties. The topic may already hold messages that have
        // some, even if the writer's schema does not mention them.
        rest.map_or(Ok(()), |rest| {
            self.includes(rest, case.property(None))
                .map_err(|fault| fault.at('*'))
        })
    }

    /// For a property that the writer may leave out. A side that states no default agrees with any.
    fn defaults(&self, reader: Id, writers: Vec<Id>) -> CheckResult {
        let reads = self.reader.default_of([reader].into(), &self.budget)?;
        let writes = self.writer.default_of(writers.into(), &self.budget)?;
        match reads.zip(writes) {
            Some((reads, writes)) if !self.are_equal(reads, writes)? => {
                Err(SchemaFault::new(format_args!(
                    "the writer's default is {:.80}, and the reader's is {:.80}",
                    writes.to_string(),
                    reads.to_string()
                )))
            }
            _ => Ok(()),
        }
    }

    fn are_equal(&self, one: &Value, other: &Value) -> CheckResult<bool> {
        self.budget
            .spend(1 + size_steps(one) / 8)
            .map(|()| cmp::equal(one, other))
    }

    fn items(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult {
        let prefixes = case
            .parts
            .iter()
            .chain([&reader])
            .map(|node| node.subschemas("prefixItems").count());
        let longest = prefixes.max().unwrap_or(0);
        for index in
            (0..=longest).filter(|index| case.is_within("maxItems", &(*index).into()) != Some(true))
        {
            self.budget.spend(4 * case.parts.len())?;
            let Some(reads) = case::item(reader, index) else {
                break;
            };
            let place = |fault: SchemaFault| {
                if index == longest {
                    fault.at('*')
                } else {
                    fault.at(index)
                }
            };
            self.includes(reads, case.item(index)).map_err(place)?;
        }
        Ok(())
    }

    /// The first branch that takes the whole case.
    fn branch_for(&self, branches: &Argument, case: &WriterCase<'_>) -> CheckResult<Id> {
        let mut near_misses = Vec::new();
        for branch in branches.subschemas() {
            match self.takes(branch, case) {
                Ok(()) => return Ok(branch),
                Err(fault) if fault.finding == Finding::OverLimit => return Err(fault),
                Err(fault) if !self.is_disjoint(branch, case)? => near_misses.push(fault),
                Err(_) => {}
            }
        }
        Err(match near_misses.len() {
            0 => SchemaFault::new(format_args!(
                "the writer may send {case} that none of the reader's branches takes"
            )),
            1 => near_misses.remove(0),
            _ => SchemaFault::undecided(format_args!(
                "the writer may send {case}, which no single branch takes whole"
            )),
        })
    }

    fn one_branch_for(&self, branches: &Argument, case: &WriterCase<'_>) -> CheckResult {
        let matching = self.branch_for(branches, case)?;
        branches.subschemas().filter(|other| *other != matching).try_for_each(|other| match self.is_disjoint(other, case)? {
            true => Ok(()),
            false => Err(SchemaFault::undecided(format_args!(
                "the writer may send {case} that fits two branches of the reader's oneOf; tell them apart by type, or \
                 by a required const"
            ))),
        })
    }

    /// Whether the reader's subschema is known to take no value of the case.
    fn is_disjoint(&self, id: Id, case: &WriterCase<'_>) -> CheckResult<bool> {
        let reader = &self.reader.nodes[id];
        self.budget.spend(4)?;
        if self.excludes(reader, case)? {
            return Ok(true);
        }
        for inner in reader.subschemas("$ref").chain(reader.subschemas("allOf")) {
            if self.is_disjoint(inner, case)? {
                return Ok(true);
            }
        }
        // A property that must be there, and that tells the two apart. Going no deeper keeps
        // recursion out of it.
        for (name, reads) in reader
            .named("properties")
            .iter()
            .filter(|_| case.kind == JsonKind::Object)
        {
            let differs = |value: &WriterCase<'_>| match value.kind != JsonKind::Object
                && self.is_disjoint(*reads, value)?
            {
                true => Ok(()),
                false => Err(SchemaFault::new("")),
            };
            if self.requires(case, name)?
                && self.each_case(&case.property(Some(name)), &differs).is_ok()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether one part of the case has the reader's `keywords` just as they are.
    fn is_shared(
        &self,
        reader: &Node,
        keywords: &[&str],
        case: &WriterCase<'_>,
    ) -> CheckResult<bool> {
        // These depend on all that is beside them.
        let is_dependent = keywords[0].starts_with("unevaluated");
        for part in case.parts {
            let mut pairs = Vec::new();
            let is_alike = match is_dependent {
                true => self.are_alike(reader, part, &mut pairs),
                false => keywords
                    .iter()
                    .all(|it| self.is_alike(reader.0.get(it), part.0.get(it), &mut pairs)),
            };
            if is_alike && self.are_same(pairs)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether each of the reader's subschemas says the same as the writer's that it is paired
    /// with.
    fn are_same(&self, mut pairs: Vec<(Id, Id)>) -> CheckResult<bool> {
        let mut seen = HashSet::new();
        while let Some((reader, writer)) = pairs.pop() {
            self.budget.spend(4)?;
            if !seen.insert((reader, writer)) {
                continue;
            }
            if let (Some(reads), Some(writes)) =
                (&self.reader.defaults[reader], &self.writer.defaults[writer])
                && !self.are_equal(reads, writes)?
            {
                return Ok(false);
            }
            if !self.are_alike(
                &self.reader.nodes[reader],
                &self.writer.nodes[writer],
                &mut pairs,
            ) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn are_alike(&self, reader: &Node, writer: &Node, pairs: &mut Vec<(Id, Id)>) -> bool {
        reader.0.len() == writer.0.len()
            && reader
                .0
                .iter()
                .all(|(keyword, reads)| self.is_alike(Some(reads), writer.0.get(keyword), pairs))
    }

    /// Whether two arguments are the same except for their subschemas, which are added to `pairs`.
    fn is_alike(
        &self,
        reads: Option<&Argument>,
        writes: Option<&Argument>,
        pairs: &mut Vec<(Id, Id)>,
    ) -> bool {
        let (Some(reads), Some(writes)) = (reads, writes) else {
            return reads.is_none() && writes.is_none();
        };
        let is_alike = match (reads, writes) {
            (Argument::Value(one), Argument::Value(other)) => {
                self.budget.take(1 + size_steps(one) / 8) && cmp::equal(one, other)
            }
            (Argument::One(_), Argument::One(_)) => true,
            (Argument::List(one), Argument::List(other)) => {
                self.budget.take(one.len()) && one.len() == other.len()
            }
            (Argument::Named(one), Argument::Named(other)) => {
                self.budget.take(one.len()) && one.keys().eq(other.keys())
            }
            _ => false,
        };
        pairs.extend(
            reads
                .subschemas()
                .zip(writes.subschemas())
                .take_while(|_| is_alike),
        );
        is_alike
    }
}
