//! Whether the reader's schema takes every value that the writer's does, with the same defaults for
//! what is left out.
//!
//! The writer's is split into cases, and each keyword of the reader's must follow from each case. A
//! keyword that cannot be reasoned about, such as `pattern` or `not`, passes only if the writer has
//! the same one.
//!
//! The writer is trusted to send only properties that it mentions somewhere for that object. Without
//! that, no optional property could ever be added to a schema that allows others.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};

use jsonschema::json::cmp;
use serde_json::Value;

use super::case::{self, JsonKind, WriterCase};
use super::graph::{Argument, Graph, Id, Node};
use super::keywords::CHOICES;
use super::meter::size_steps;
use super::sameness::{Context, Equivalence};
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
    let budget = &StepBudget::new();
    Inclusion {
        reader,
        writer,
        budget,
        sameness: Equivalence::new(reader, writer, budget),
        is_trusting: Cell::new(true),
        assumed: RefCell::default(),
    }
    .includes(0, vec![0])
}

struct Inclusion<'a> {
    reader: &'a Graph,
    writer: &'a Graph,
    budget: &'a StepBudget,
    sameness: Equivalence<'a>,
    /// False inside a value that the writer lists, whose properties no subschema has to mention.
    is_trusting: Cell<bool>,
    /// The comparisons in progress. If a recursive schema reaches one of them again, it is assumed
    /// to hold.
    assumed: RefCell<HashSet<(Id, Vec<Id>)>>,
}

impl<'a> Inclusion<'a> {
    /// Whether `reader` takes every value that all of `writers` take.
    fn includes(&self, reader: Id, writers: Vec<Id>) -> CheckResult {
        let context = Context {
            parts: &[],
            others: &writers,
            kind: None,
            is_trusting: self.is_trusting.get(),
            is_disjoint: &|_| Ok(false),
        };
        for writer in &writers {
            if self.sameness.of_subschemas(reader, *writer, &context)? {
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

    /// Adds the `pending` subschemas to `ids`, and goes through each branch of their `choices`.
    fn split(
        &self,
        mut ids: Vec<Id>,
        mut pending: Vec<Id>,
        mut choices: Vec<&'a Argument>,
        judge: &dyn Fn(&WriterCase<'_>) -> CheckResult,
    ) -> CheckResult {
        while let Some(id) = pending.pop() {
            let part = &self.writer.nodes[id];
            self.budget.spend(4)?;
            pending.extend(part.subschemas("$ref").chain(part.subschemas("allOf")));
            choices.extend(CHOICES.iter().filter_map(|keyword| part.0.get(keyword)));
            ids.push(id);
        }
        self.budget.spend(4 * ids.len())?;
        if let Some(choice) = choices.pop() {
            let branch = |id| self.split(ids.clone(), vec![id], choices.clone(), judge);
            return self
                .budget
                .nested(|| choice.subschemas().try_for_each(branch));
        }
        let parts = Vec::from_iter(ids.iter().map(|id| &self.writer.nodes[*id]));
        let judge = |kind: JsonKind, value: Option<&Value>| {
            self.budget.spend(parts.len())?;
            if !parts.iter().all(|part| kind.is_allowed_by(part)) {
                return Ok(());
            }
            let was_trusting = self.is_trusting.get();
            self.is_trusting.set(was_trusting && value.is_none());
            let outcome = judge(&WriterCase {
                parts: &parts,
                ids: &ids,
                kind,
                value,
            });
            self.is_trusting.set(was_trusting);
            outcome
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
                "the writer may send {case}, but the reader does not accept it"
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
            if is_first
                && case.kind.is_bound_by(keyword)
                && self.sharing_part(reader, group, case)?.is_none()
            {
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
                "the reader has {keyword} {argument}, but the writer may violate that constraint"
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
                            "the reader requires this property, but the writer may omit it",
                        )
                        .at(name)),
                    })
            }
            ("$ref" | "allOf", _) => argument
                .subschemas()
                .try_for_each(|id| self.takes(id, case)),
            ("anyOf", _) => self.branch_for(argument, case).map(drop),
            ("oneOf", _) => self.one_branch_for(argument, case),
            ("properties" | "patternProperties" | "additionalProperties", _) => {
                self.patterns(reader, case)?;
                self.properties(reader, case)
            }
            ("prefixItems" | "items", _) => self.items(reader, case),
            ("if", _) => self.condition(reader, case),
            ("then" | "else", _) => Ok(()),
            ("dependencies" | "dependentSchemas", Argument::Named(reads)) => {
                reads.iter().try_for_each(|(name, reads)| {
                    let writes = case.parts.iter().find_map(|it| it.named(keyword).get(name));
                    self.takes_given(
                        *reads,
                        case,
                        Some(*writes.ok_or_else(|| not_compared(keyword))?),
                    )
                })
            }
            ("unevaluatedProperties" | "unevaluatedItems", Argument::One(id))
                if self.reader.nodes[*id].0.is_empty() =>
            {
                Ok(())
            }
            _ => Err(not_compared(keyword)),
        }
    }

    /// Where the writer has the same `if`, each of the reader's outcomes follows from the writer's.
    fn condition(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult {
        let writer = self.sharing_part(reader, &["if"], case)?;
        let writer = writer.ok_or_else(|| not_compared("if"))?;
        for outcome in ["then", "else"] {
            if let Some(reads) = reader.subschemas(outcome).next() {
                self.takes_given(reads, case, writer.subschemas(outcome).next())?;
            }
        }
        Ok(())
    }

    /// Whether the reader's subschema takes those values of the case that fit the writer's `given`.
    fn takes_given(&self, id: Id, case: &WriterCase<'_>, given: Option<Id>) -> CheckResult {
        let is_of_case = |part: &WriterCase<'_>| {
            let values = part.value.zip(case.value);
            part.kind == case.kind && values.is_none_or(|(one, other)| cmp::equal(one, other))
        };
        let judge = |part: &WriterCase<'_>| match is_of_case(part) {
            true => self.takes(id, part),
            false => Ok(()),
        };
        self.split(case.ids.to_vec(), Vec::from_iter(given), Vec::new(), &judge)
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

    /// Patterns are not compared with each other, so the writer must have each of the reader's.
    fn patterns(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult {
        for (pattern, &reads) in reader.named("patternProperties") {
            self.budget.spend(case.parts.len())?;
            let same = case
                .parts
                .iter()
                .filter_map(|it| it.named("patternProperties").get(pattern));
            let writes = Vec::from_iter(same.copied());
            if writes.is_empty() && !self.reader.nodes[reads].0.is_empty() {
                return Err(not_compared("patternProperties"));
            }
            self.includes(reads, writes)
                .map_err(|fault| fault.at(pattern))?;
        }
        Ok(())
    }

    fn properties(&self, reader: &Node, case: &WriterCase<'_>) -> CheckResult {
        let declared = reader.named("properties");
        let conditional = self.writer.besides(case.ids, Vec::new(), self.budget)?;
        let mentioned = self
            .writer
            .mentioned(case.ids.iter().chain(&conditional).copied(), self.budget)?;
        for (name, &reads) in declared {
            self.budget.spend(1)?;
            let may_be_sent = match case.value {
                Some(value) => value.get(name).is_some(),
                None => mentioned.contains(name.as_str()) || !self.is_trusting.get(),
            };
            if may_be_sent {
                self.property(reads, name, case, &conditional)
                    .map_err(|fault| fault.at(name))?;
            }
        }
        let Some(rest) = reader.subschemas("additionalProperties").next() else {
            return Ok(());
        };
        let patterns = reader.named("patternProperties").len();
        let of_writer = case.parts.iter().flat_map(|part| {
            let declared = part.named("properties").keys();
            declared.map(String::as_str).chain(part.required())
        });
        for name in BTreeSet::from_iter(of_writer.filter(|name| !declared.contains_key(*name))) {
            self.budget.spend(case.parts.len() * (1 + patterns))?;
            let writes = case.property_outside(Some(name), reader);
            match self.includes(rest, writes.clone()) {
                Err(fault) if patterns > 0 && fault.finding == Finding::Mismatch => {
                    Err(SchemaFault::undecided(
                        "the reader accepts this property only if one of its patternProperties \
                         matches, and Tolva cannot compare patterns",
                    ))
                }
                Ok(()) if !self.requires(case, name)? => self.defaults(rest, writes),
                outcome => outcome,
            }
            .map_err(|fault| fault.at(name))?;
        }
        // Always check the undeclared properties. The topic may already hold messages that have
        // some, even if the writer's schema does not mention them.
        self.includes(rest, case.property_outside(None, reader))
            .map_err(|fault| fault.at('*'))
    }

    /// For a property that the reader declares. If the writer declares it only in `conditional`
    /// subschemas, it is trusted to send it as one of them says.
    fn property(
        &self,
        reads: Id,
        name: &str,
        case: &WriterCase<'_>,
        conditional: &[Id],
    ) -> CheckResult {
        let writes = case.property(Some(name));
        let is_required = self.requires(case, name)?;
        let mut forms = Vec::new();
        if self.is_trusting.get() && !case.declares(name) {
            self.budget.spend(conditional.len())?;
            let form = |id: &Id| self.writer.nodes[*id].named("properties").get(name);
            forms.extend(conditional.iter().filter_map(form));
        }
        if forms.is_empty() {
            self.includes(reads, writes.clone())?;
        }
        for form in forms {
            self.includes(reads, [&writes[..], &[form]].concat())?;
        }
        if is_required {
            Ok(())
        } else {
            self.defaults(reads, writes)
        }
    }

    /// For a property that the writer may leave out. A side that states no default agrees with any.
    fn defaults(&self, reader: Id, writers: Vec<Id>) -> CheckResult {
        let reads = self.reader.default_of([reader].into(), self.budget)?;
        let writes = self.writer.default_of(writers.into(), self.budget)?;
        match reads.zip(writes) {
            Some((reads, writes)) if !self.sameness.of_values(reads, writes)? => {
                Err(SchemaFault::new(format_args!(
                    "the writer's default is {:.80}, but the reader's is {:.80}",
                    writes.to_string(),
                    reads.to_string()
                )))
            }
            _ => Ok(()),
        }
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
                "the writer may send {case} that none of the reader's branches accepts"
            )),
            1 => near_misses.remove(0),
            _ => SchemaFault::undecided(format_args!(
                "the writer may send {case}, and no single branch of the reader accepts all such \
                 values"
            )),
        })
    }

    fn one_branch_for(&self, branches: &Argument, case: &WriterCase<'_>) -> CheckResult {
        let matching = self.branch_for(branches, case)?;
        branches
            .subschemas()
            .filter(|other| *other != matching)
            .try_for_each(|other| match self.is_disjoint(other, case)? {
                true => Ok(()),
                false => Err(SchemaFault::undecided(format_args!(
                    "the writer may send {case} that matches two branches of the reader's oneOf; \
                     distinguish the branches by type, or by a required const"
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
        // A property that the reader requires, and that the writer forbids.
        for name in reader.required().filter(|_| case.kind == JsonKind::Object) {
            self.budget.spend(case.parts.len())?;
            if case
                .property(Some(name))
                .iter()
                .any(|id| self.writer.nodes[*id].is_false())
            {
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

    /// A part of the case that has the same `keywords` as the reader.
    fn sharing_part<'c>(
        &self,
        reader: &Node,
        keywords: &[&'static str],
        case: &WriterCase<'c>,
    ) -> CheckResult<Option<&'c Node>> {
        let context = Context {
            parts: case.ids,
            others: &[],
            kind: Some(case.kind),
            is_trusting: self.is_trusting.get(),
            is_disjoint: &|branch| self.is_disjoint(branch, case),
        };
        // These depend on all that is beside them.
        let keywords = Some(keywords).filter(|it| !it[0].starts_with("unevaluated"));
        for (&id, &part) in case.ids.iter().zip(case.parts) {
            if self.sameness.of_keywords(reader, id, keywords, &context)? {
                return Ok(Some(part));
            }
        }
        Ok(None)
    }
}

fn not_compared(keyword: &str) -> SchemaFault {
    SchemaFault::undecided(format_args!(
        "the reader's {keyword} is new or changed, and Tolva cannot compare this keyword"
    ))
}
