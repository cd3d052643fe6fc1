//! Finds what a URI stands for among a schema's files: a file, an inner `$id`, an anchor or a
//! pointer. The drafts' own meta-schemas are built in, and nothing is ever fetched.
//!
//! A reference's name is resolved against the base URI of the schema itself. Where two parts claim
//! one URI, the first keeps it, since generated schemas often repeat an `$id` that nothing uses.

use std::collections::HashMap;
use std::sync::LazyLock;

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::schema::budget::StepBudget;
use crate::schema::fault::CheckResult;
use crate::schema::file::Missing;

/// For a schema with no `$id`. It is deep, so that `../a.json` and `a.json` stay apart.
static DEFAULT_BASE: LazyLock<Url> =
    LazyLock::new(|| Url::parse(&format!("tolva:{}/", "/_".repeat(16))).expect("it is a URL"));

/// A place in [`Index::resources`].
pub type ResourceId = usize;

/// A subschema, with what it inherits from the ones around it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub value: &'a Value,
    pub draft: Draft,
    pub resource: ResourceId,
}

/// A file, or a subschema that has an `$id` of its own.
pub struct Resource<'a> {
    pub root: Place<'a>,
    /// The resource of the file that it is in.
    pub file: ResourceId,
    /// That file's name, unless it is the schema itself.
    pub file_name: Option<&'a str>,
    /// `$recursiveAnchor` counts as one with an empty name.
    pub dynamic_anchors: Vec<(&'a str, Place<'a>)>,
    anchors: HashMap<&'a str, Place<'a>>,
    base: Url,
}

pub enum Target<'a> {
    Found(Place<'a>),
    /// Its file is there, and has no such part.
    Nowhere,
    Missing(Missing),
}

pub struct Index<'a> {
    /// The schema itself is the first.
    pub resources: Vec<Resource<'a>>,
    /// Each file's root, and each subschema whose draft differs from the one around it.
    pub dialect_roots: Vec<Place<'a>>,
    files: &'a [(Option<&'a str>, Value)],
    by_uri: HashMap<Url, ResourceId>,
    by_root: HashMap<*const Value, ResourceId>,
    budget: &'a StepBudget,
}

impl<'a> Index<'a> {
    pub fn new(files: &'a [(Option<&'a str>, Value)], budget: &'a StepBudget) -> CheckResult<Self> {
        let mut index = Self {
            resources: Vec::new(),
            dialect_roots: Vec::new(),
            files,
            by_uri: HashMap::new(),
            by_root: HashMap::new(),
            budget,
        };
        for (name, value) in files {
            let schema = index.resources.first();
            let base = schema.map_or(&*DEFAULT_BASE, |it| &it.base);
            let uri = index.join(base, name.unwrap_or_default())?;
            let inherited = schema.map_or(Draft::Draft202012, |it| it.root.draft);
            index.add_file(*name, value, uri, inherited)?;
        }
        // Only now, so that a file's name wins over an `$id`.
        (0..files.len()).try_for_each(|file| index.crawl(file))?;
        Ok(index)
    }

    /// The place of `value`, which is a part of the subschema at `outer`.
    pub fn step(&self, outer: Place<'a>, value: &'a Value) -> Place<'a> {
        let own = self.by_root.get(&std::ptr::from_ref(value));
        Place {
            value,
            draft: self.draft_of(value, outer.draft),
            resource: own.copied().unwrap_or(outer.resource),
        }
    }

    pub fn resolve(&mut self, from: Place<'a>, reference: &str) -> CheckResult<Target<'a>> {
        let (written, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let found = if written.is_empty() {
            // Many schemas give a part an `$id`, and still point from the root of the file.
            let file = self.resources[from.resource].file;
            self.find(from.resource, &fragment)
                .or_else(|| self.find(file, &fragment))
        } else {
            let Some(uri) = self.join(&self.resources[from.resource].base, written)? else {
                return Ok(Target::Nowhere);
            };
            // Schema registries name a reference by the very text of the `$ref`.
            let by_name = || {
                self.files
                    .iter()
                    .position(|(name, _)| *name == Some(written))
            };
            let resource = match self.by_uri.get(&uri).copied().or_else(by_name) {
                Some(given) => Some(given),
                None => self.add_meta_schema(&uri)?,
            };
            match resource {
                Some(resource) => self.find(resource, &fragment),
                None => return Ok(Target::Missing(self.describe(from, written, &uri))),
            }
        };
        Ok(found.map_or(Target::Nowhere, Target::Found))
    }

    fn find(&self, resource: ResourceId, fragment: &str) -> Option<Place<'a>> {
        let resource = &self.resources[resource];
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return resource.anchors.get(fragment).copied();
        }
        fragment
            .split('/')
            .skip(1)
            .try_fold(resource.root, |place, segment| {
                Some(self.step(place, place.value.pointer(&format!("/{segment}"))?))
            })
    }

    fn describe(&self, from: Place<'a>, written: &str, uri: &Url) -> Missing {
        let file = &self.resources[self.resources[from.resource].file];
        let relative_to = |base: &Url| {
            let relative = base.make_relative(uri)?;
            (base.join(&relative).as_ref() == Ok(uri)).then_some(relative)
        };
        let is_absolute = Url::parse(written).is_ok();
        let name = relative_to(&self.resources[0].base).filter(|_| !is_absolute);
        let paths = [
            (!is_absolute).then(|| written.to_owned()),
            relative_to(&file.base),
        ];
        let decode = |path: String| percent_decode_str(&path).decode_utf8_lossy().into_owned();
        Missing {
            name: name.unwrap_or_else(|| uri.to_string()),
            referrer: file.file_name.map(str::to_owned),
            paths: paths.into_iter().flatten().map(decode).collect(),
            ids: vec![uri.to_string(), written.to_owned()],
        }
    }

    /// Leaves out the fragment. A base such as a URN takes no relative path, and gives way to the
    /// default one.
    fn join(&self, base: &Url, reference: &str) -> CheckResult<Option<Url>> {
        // Each result is a copy of the base, which may be long.
        self.budget
            .spend((base.as_str().len() + reference.len()) / 2)?;
        let reference = reference.split('#').next().unwrap_or_default();
        if reference.is_empty() {
            return Ok(Some(base.clone()));
        }
        Ok(base
            .join(reference)
            .or_else(|_| DEFAULT_BASE.join(reference))
            .ok())
    }

    fn add_file(
        &mut self,
        name: Option<&'a str>,
        value: &'a Value,
        uri: Option<Url>,
        inherited: Draft,
    ) -> CheckResult<ResourceId> {
        let file = self.resources.len();
        let root = Place {
            value,
            draft: self.draft_of(value, inherited),
            resource: file,
        };
        let found_at = uri.as_ref().unwrap_or(&DEFAULT_BASE);
        let base = self.join(found_at, id_of(value, root.draft).unwrap_or_default())?;
        let base = base.unwrap_or_else(|| found_at.clone());
        // The schema itself has no name, so it is known by its base.
        let known_as = if file == 0 { Some(base.clone()) } else { uri };
        if let Some(uri) = known_as {
            self.by_uri.entry(uri).or_insert(file);
        }
        self.dialect_roots.push(root);
        self.add_resource(root, file, name, base);
        Ok(file)
    }

    fn add_resource(
        &mut self,
        root: Place<'a>,
        file: ResourceId,
        file_name: Option<&'a str>,
        base: Url,
    ) {
        self.by_root.insert(root.value, root.resource);
        self.resources.push(Resource {
            root,
            file,
            file_name,
            dynamic_anchors: Vec::new(),
            anchors: HashMap::new(),
            base,
        });
    }

    fn add_meta_schema(&mut self, uri: &Url) -> CheckResult<Option<ResourceId>> {
        let Some(path) = ["http", "https"].iter().find_map(|scheme| {
            uri.as_str()
                .strip_prefix(scheme)?
                .strip_prefix("://json-schema.org/")
        }) else {
            return Ok(None);
        };
        let built_in = ["http", "https"].iter().find_map(|scheme| {
            let uri =
                referencing::uri::from_str(&format!("{scheme}://json-schema.org/{path}")).ok()?;
            Some(
                referencing::SPECIFICATIONS
                    .resolver(uri)
                    .lookup("")
                    .ok()?
                    .contents(),
            )
        });
        let Some(value) = built_in else {
            return Ok(None);
        };
        if let Some(known) = self.by_root.get(&std::ptr::from_ref(value)) {
            return Ok(Some(*known));
        }
        let name = Some("a meta-schema");
        let file = self.add_file(name, value, Some(uri.clone()), Draft::Draft202012)?;
        // It is known to be valid.
        self.dialect_roots.pop();
        self.crawl(file).map(|()| Some(file))
    }

    /// Registers the `$id`s and anchors in a file.
    fn crawl(&mut self, file: ResourceId) -> CheckResult {
        let Resource { root, base, .. } = &self.resources[file];
        self.by_uri.entry(base.clone()).or_insert(file);
        let mut pending = vec![*root];
        while let Some(place) = pending.pop() {
            self.add_anchors(place);
            let Place { value, draft, .. } = place;
            // It is no keyword in the older drafts, but is often used in them.
            let definitions = value.get("$defs").filter(|_| draft <= Draft::Draft7);
            let definitions = definitions
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(|it| it.values());
            for inner in draft.subresources_of(value).chain(definitions) {
                self.budget.spend(1)?;
                let inner = self.enter(self.step(place, inner))?;
                self.dialect_roots
                    .extend((inner.draft != draft).then_some(inner));
                pending.push(inner);
            }
        }
        Ok(())
    }

    /// Makes the subschema a resource, if its `$id` changes the base.
    fn enter(&mut self, place: Place<'a>) -> CheckResult<Place<'a>> {
        let is_overridden = place.draft <= Draft::Draft7 && place.value.get("$ref").is_some();
        let id =
            id_of(place.value, place.draft).filter(|id| !id.starts_with('#') && !is_overridden);
        let Some(id) = id else {
            return Ok(place);
        };
        let outer = &self.resources[place.resource];
        let Some(base) = self
            .join(&outer.base, id)?
            .filter(|base| *base != outer.base)
        else {
            return Ok(place);
        };
        let root = Place {
            resource: self.resources.len(),
            ..place
        };
        let Resource {
            file, file_name, ..
        } = *outer;
        self.by_uri.entry(base.clone()).or_insert(root.resource);
        self.add_resource(root, file, file_name, base);
        Ok(root)
    }

    fn add_anchors(&mut self, place: Place<'a>) {
        let Place { value, draft, .. } = place;
        let resource = &mut self.resources[place.resource];
        let named = |keyword| {
            value
                .get(keyword)
                .filter(|_| draft.is_known_keyword(keyword))?
                .as_str()
        };
        let in_id = id_of(value, draft).and_then(|id| Some(id.split_once('#')?.1));
        let dynamic = named("$dynamicAnchor");
        for name in [in_id, named("$anchor"), dynamic].into_iter().flatten() {
            resource.anchors.entry(name).or_insert(place);
        }
        let is_recursive = draft == Draft::Draft201909
            && value["$recursiveAnchor"] == true
            && std::ptr::eq(value, resource.root.value);
        let dynamic = dynamic.or(is_recursive.then_some(""));
        resource
            .dynamic_anchors
            .extend(dynamic.map(|name| (name, place)));
    }

    /// A meta-schema of the user's own stands for the draft that it is written in, unless it changes
    /// which keywords limit a value.
    fn draft_of(&self, value: &Value, inherited: Draft) -> Draft {
        let Some(uri) = value.get("$schema").and_then(Value::as_str) else {
            return inherited;
        };
        let draft = Draft::from_schema_uri(uri);
        if draft != Draft::Unknown || !self.budget.take(self.files.len()) {
            return draft;
        }
        let is_uri = |it: &str| it.trim_end_matches('#') == uri.trim_end_matches('#');
        let meta_schema = self.files.iter().find(|(name, file)| {
            name.is_some_and(is_uri) || file.get("$id").and_then(Value::as_str).is_some_and(is_uri)
        });
        meta_schema
            .filter(|(_, file)| has_usual_vocabularies(file, self.budget))
            .map_or(Draft::Unknown, |(_, file)| Draft::Unknown.detect(file))
    }
}

pub fn id_of(value: &Value, draft: Draft) -> Option<&str> {
    value.get(draft.id_keyword())?.as_str()
}

fn has_usual_vocabularies(meta_schema: &Value, budget: &StepBudget) -> bool {
    let Some(listed) = meta_schema.get("$vocabulary").and_then(Value::as_object) else {
        return true;
    };
    let is_usual = |uri: &str| {
        uri.starts_with("https://json-schema.org/") && !uri.ends_with("/format-assertion")
    };
    let has = |name| {
        listed
            .keys()
            .any(|uri| is_usual(uri) && uri.ends_with(name))
    };
    budget.take(listed.len())
        && has("/validation")
        && has("/applicator")
        && listed
            .iter()
            .all(|(uri, is_required)| is_usual(uri) || *is_required == false)
}
