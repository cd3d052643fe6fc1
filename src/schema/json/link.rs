//! Follows a schema's references, and lists each subschema that can be reached.
//!
//! Where `$dynamicRef` or `$recursiveRef` leads depends on the way to it. So a subschema is listed
//! once for each dynamic scope that reaches it, as a compiler monomorphises a generic function.
//! After that, every reference has one target.

use std::collections::{BTreeMap, HashMap, HashSet};

use jsonschema::Draft;
use serde_json::Value;

use super::index::{Index, Place, ResourceId, Target};
use super::keywords::{self, SubschemaLayout};
use super::meter::size_steps;
use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::Missing;

/// The scopes can double with each resource.
const MAX_COPIED_VALUES: usize = 100_000;

/// A place in [`Linked::subschemas`].
pub type Id = usize;
/// A place in [`Linker::scopes`].
type ScopeId = usize;

pub struct Subschema<'a> {
    pub source: &'a Value,
    pub draft: Draft,
    /// Where its references lead.
    pub targets: Vec<Id>,
    inner: HashMap<*const Value, Id>,
}

#[derive(Default)]
pub struct Linked<'a> {
    /// The schema itself is the first.
    pub subschemas: Vec<Subschema<'a>>,
    /// The files that they are in.
    pub files: HashSet<ResourceId>,
    /// The size of the subschemas that are listed for a further scope, in JSON values.
    pub copied_values: usize,
    /// The first thing that could not be found.
    fault: Option<SchemaFault>,
    missing: BTreeMap<String, Missing>,
}

impl Subschema<'_> {
    /// For a subschema of one of its keywords.
    pub fn id_of(&self, inner: &Value) -> Id {
        self.inner[&std::ptr::from_ref(inner)]
    }

    pub fn inner_ids(&self) -> impl Iterator<Item = Id> {
        self.inner.values().copied()
    }
}

impl<'a> Linked<'a> {
    pub fn new(index: &mut Index<'a>, budget: &StepBudget) -> CheckResult<Self> {
        let root = index.resources[0].root;
        let mut linker = Linker {
            index,
            budget,
            linked: Self::default(),
            reached: Vec::new(),
            ids: HashMap::new(),
            listed: HashSet::new(),
            scopes: vec![BTreeMap::new()],
            entered: HashMap::new(),
        };
        linker.id_of(root, 0)?;
        while let Some(&(place, scope)) = linker.reached.get(linker.linked.subschemas.len()) {
            let subschema = linker.subschema(place, scope)?;
            linker.linked.subschemas.push(subschema);
        }
        Ok(linker.linked)
    }

    /// Fails unless every reference was found.
    pub fn complete(mut self) -> CheckResult<Self> {
        self.fault.take().map_or(Ok(self), Err)
    }

    pub fn into_missing(self) -> Vec<Missing> {
        self.missing.into_values().collect()
    }
}

struct Linker<'a, 'walk> {
    index: &'walk mut Index<'a>,
    budget: &'walk StepBudget,
    linked: Linked<'a>,
    reached: Vec<(Place<'a>, ScopeId)>,
    ids: HashMap<(*const Value, ScopeId), Id>,
    listed: HashSet<*const Value>,
    /// For each dynamic anchor, the outermost subschema that has it.
    scopes: Vec<BTreeMap<&'a str, Place<'a>>>,
    /// The scope that entering a resource leads to.
    entered: HashMap<(ScopeId, ResourceId), ScopeId>,
}

impl<'a> Linker<'a, '_> {
    fn id_of(&mut self, place: Place<'a>, outer: ScopeId) -> CheckResult<Id> {
        let scope = self.enter(outer, place.resource)?;
        if let Some(id) = self.ids.get(&(place.value, scope)) {
            return Ok(*id);
        }
        if !self.listed.insert(place.value) {
            self.linked.copied_values += size_steps(place.value);
        }
        if self.linked.copied_values > MAX_COPIED_VALUES {
            return Err(SchemaFault::over_limit(format_args!(
                "expanding its dynamic references exceeds the limit of {MAX_COPIED_VALUES} values"
            )));
        }
        self.ids.insert((place.value, scope), self.reached.len());
        self.reached.push((place, scope));
        Ok(self.reached.len() - 1)
    }

    fn enter(&mut self, outer: ScopeId, resource: ResourceId) -> CheckResult<ScopeId> {
        if let Some(scope) = self.entered.get(&(outer, resource)) {
            return Ok(*scope);
        }
        let anchors = &self.index.resources[resource].dynamic_anchors;
        self.budget.spend(anchors.len())?;
        let mut scope = outer;
        if anchors
            .iter()
            .any(|(name, _)| !self.scopes[outer].contains_key(name))
        {
            self.budget
                .spend(8 * (anchors.len() + self.scopes[outer].len()))?;
            let mut bound = BTreeMap::from_iter(anchors.iter().copied());
            bound.extend(&self.scopes[outer]);
            scope = self.scopes.len();
            self.scopes.push(bound);
        }
        self.entered.insert((outer, resource), scope);
        Ok(scope)
    }

    fn subschema(&mut self, place: Place<'a>, scope: ScopeId) -> CheckResult<Subschema<'a>> {
        let Place { value, draft, .. } = place;
        self.linked
            .files
            .insert(self.index.resources[place.resource].file);
        let mut subschema = Subschema {
            source: value,
            draft,
            targets: Vec::new(),
            inner: HashMap::new(),
        };
        if draft == Draft::Unknown {
            self.note_unknown_draft(place)?;
            return Ok(subschema);
        }
        let dynamic = match draft {
            Draft::Draft201909 => Some("$recursiveRef"),
            Draft::Draft202012 => Some("$dynamicRef"),
            _ => None,
        };
        for keyword in ["$ref"].into_iter().chain(dynamic) {
            if let Some(reference) = value[keyword].as_str()
                && let Some(target) = self.target(place, scope, keyword, reference)?
            {
                subschema.targets.push(self.id_of(target, scope)?);
            }
        }
        for (keyword, argument) in keywords::in_force(value, draft) {
            let inner = match keywords::holding(keyword, argument) {
                SubschemaLayout::None => Vec::new(),
                SubschemaLayout::One => vec![argument],
                SubschemaLayout::List(list) => list.iter().collect(),
                SubschemaLayout::Named(named) => named.values().collect(),
            };
            for inner in inner {
                let id = self.id_of(self.index.step(place, inner), scope)?;
                subschema.inner.insert(inner, id);
            }
        }
        Ok(subschema)
    }

    fn target(
        &mut self,
        from: Place<'a>,
        scope: ScopeId,
        keyword: &str,
        reference: &str,
    ) -> CheckResult<Option<Place<'a>>> {
        let problem = match self.index.resolve(from, reference)? {
            Target::Found(target) if !target.value.is_object() && !target.value.is_boolean() => {
                "points to a value that is not a schema".to_owned()
            }
            Target::Found(target) => {
                let fragment = reference.split_once('#').map(|(_, fragment)| fragment);
                let anchor = match keyword {
                    "$dynamicRef" => {
                        fragment.filter(|name| target.value["$dynamicAnchor"] == *name)
                    }
                    "$recursiveRef" => (target.value["$recursiveAnchor"] == true).then_some(""),
                    _ => None,
                };
                let outermost = anchor.and_then(|name| self.scopes[scope].get(name));
                return Ok(Some(outermost.copied().unwrap_or(target)));
            }
            Target::Nowhere => "cannot be resolved".to_owned(),
            Target::Missing(missing) => {
                let problem = format!(
                    "points outside the schema, and Tolva never fetches schemas; add the file as a \
                     reference named \"{:.120}\"",
                    missing.name
                );
                self.linked
                    .missing
                    .entry(missing.name.clone())
                    .or_insert(missing);
                problem
            }
        };
        self.note(
            from,
            format_args!("the {keyword} \"{reference:.120}\" {problem}"),
        );
        Ok(None)
    }

    fn note_unknown_draft(&mut self, place: Place<'a>) -> CheckResult {
        let file = self.index.resources[place.resource].file;
        let declared = [place.value, self.index.resources[file].root.value];
        if let Some(uri) = declared.iter().find_map(|it| it["$schema"].as_str())
            && let Target::Missing(missing) = self.index.resolve(place, uri)?
        {
            self.linked
                .missing
                .entry(missing.name.clone())
                .or_insert(missing);
        }
        self.note(place, format_args!(
            "its $schema is not draft 4, 6, 7, 2019-09 or 2020-12, or a reference that uses the \
             vocabularies of one of those drafts; Tolva never fetches meta-schemas"
        ));
        Ok(())
    }

    fn note(&mut self, place: Place<'a>, reason: std::fmt::Arguments<'_>) {
        let file = self.index.resources[place.resource].file_name;
        self.linked
            .fault
            .get_or_insert_with(|| SchemaFault::new(reason).in_file(file));
    }
}
