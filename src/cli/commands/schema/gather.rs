//! Finds the files that a schema refers to, on the local disk only.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::source::read_text;
use crate::limits::MAX_SCHEMA_BYTES;
use crate::schema::gathering::{self, Missing};
use crate::{Error, Result, Schema, SchemaFormat};

/// The most entries of one folder, with those under it, that are looked at.
const MAX_SEARCHED_ENTRIES: usize = 20_000;

/// For each id, the files that define it, under its position in them.
type Definitions = HashMap<String, BTreeMap<usize, Vec<PathBuf>>>;

pub struct Gatherer<'a> {
    format: SchemaFormat,
    /// The schema's own.
    folder: PathBuf,
    includes: &'a [PathBuf],
    /// Where each reference was read from.
    paths: HashMap<String, PathBuf>,
    /// It is filled when a file is first not found by its path.
    definitions: Option<Definitions>,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        format: SchemaFormat,
        file: &Path,
        includes: &'a [PathBuf],
        given: &[(String, PathBuf)],
    ) -> Self {
        Self {
            format,
            folder: folder_of(file),
            includes,
            paths: given.iter().cloned().collect(),
            definitions: None,
        }
    }

    /// Adds each file that `schema` lacks and that can be found. The server reports the others.
    pub fn complete(mut self, mut schema: Schema) -> Result<Schema> {
        loop {
            fit_to_limit(&mut schema)?;
            // One file may answer to several of the names.
            let mut added = HashSet::new();
            for missing in gathering::missing(&schema) {
                if !self.paths.contains_key(&missing.name)
                    && let Some(path) = self.find(&missing)?
                    && added.insert(path.clone())
                {
                    schema = schema.reference(&missing.name, read_text(&path)?);
                    self.paths.insert(missing.name, path);
                    fit_to_limit(&mut schema)?;
                }
            }
            if added.is_empty() {
                return Ok(schema);
            }
        }
    }

    fn find(&mut self, missing: &Missing) -> Result<Option<PathBuf>> {
        let referrer = missing
            .referrer
            .as_ref()
            .and_then(|name| self.paths.get(name));
        let beside = referrer.map_or(self.folder.clone(), |path| folder_of(path));
        let includes = self.includes.iter().cloned();
        // An import or a namespace starts at the root of a tree, which the schema may be anywhere in.
        let above = self.folder.ancestors().map(Path::to_owned);
        let folders: Vec<_> = match self.format {
            SchemaFormat::Protobuf => includes.chain(above).chain([".".into(), beside]).collect(),
            SchemaFormat::Avro => [beside].into_iter().chain(includes).chain(above).collect(),
            SchemaFormat::JsonSchema => [beside].into_iter().chain(includes).collect(),
        };
        let mut relative = missing.paths.clone();
        relative.retain(|path| Path::new(path).is_relative());
        // A URL often leaves out the extension that its file has.
        if self.format == SchemaFormat::JsonSchema {
            relative.extend(relative.clone().into_iter().map(|path| path + ".json"));
        }
        let by_path = folders
            .iter()
            .flat_map(|folder| relative.iter().map(|path| folder.join(path)))
            .find(|path| path.is_file() && self.may_be(path, missing));
        match by_path {
            None if !missing.ids.is_empty() => self.find_by_id(missing),
            path => Ok(path.and_then(|path| path.canonicalize().ok())),
        }
    }

    /// An Avro file's name is only a hint: `E.avsc` may hold `a.E` or `b.E`.
    fn may_be(&self, path: &Path, missing: &Missing) -> bool {
        let is_wanted = |ids: Vec<String>| ids.is_empty() || ids.contains(&missing.name);
        self.format != SchemaFormat::Avro || is_wanted(self.ids_in(path))
    }

    fn ids_in(&self, path: &Path) -> Vec<String> {
        read_text(path).map_or(Vec::new(), |text| gathering::ids(self.format, &text))
    }

    fn find_by_id(&mut self, missing: &Missing) -> Result<Option<PathBuf>> {
        if self.definitions.is_none() {
            self.definitions = Some(self.search());
        }
        let definitions = self.definitions.as_ref().expect("it has been filled");
        let found = missing
            .ids
            .iter()
            .find_map(|id| definitions.get(id)?.values().next());
        let Some([first, others @ ..]) = found.map(Vec::as_slice) else {
            return Ok(None);
        };
        let text = read_text(first)?;
        match others
            .iter()
            .find(|it| read_text(it).is_ok_and(|other| other != text))
        {
            None => Ok(Some(first.clone())),
            Some(other) => Err(Error::invalid(format!(
                "both {} and {} define {name}; choose one with --reference '{name}=FILE'",
                first.display(),
                other.display(),
                name = missing.name
            ))),
        }
    }

    /// Reads the schema's own folder, and each included one with all that is under it.
    fn search(&self) -> Definitions {
        let extension = if self.format == SchemaFormat::Avro {
            "avsc"
        } else {
            "json"
        };
        let walks = self.includes.iter().map(WalkDir::new);
        let walks = walks.chain([WalkDir::new(&self.folder).max_depth(1)]);
        let paths = walks
            .flat_map(|walk| {
                walk.sort_by_file_name()
                    .into_iter()
                    .take(MAX_SEARCHED_ENTRIES)
            })
            .filter_map(|entry| entry.ok()?.path().canonicalize().ok())
            .filter(|path| path.is_file() && path.extension().is_some_and(|it| it == extension));
        let mut definitions = Definitions::new();
        for path in paths {
            for (position, id) in self.ids_in(&path).into_iter().enumerate() {
                // A file that is about the type comes before one that has it somewhere inside.
                let files = definitions.entry(id).or_default();
                files.entry(position.min(1)).or_default().push(path.clone());
            }
        }
        definitions
    }
}

/// For standard input, it is the current folder.
fn folder_of(file: &Path) -> PathBuf {
    let mut path = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    path.pop();
    path.canonicalize().unwrap_or(path)
}

/// Comments and indentation are often most of a schema. They are dropped only if they must be.
fn fit_to_limit(schema: &mut Schema) -> Result<()> {
    if schema.text_bytes() > MAX_SCHEMA_BYTES {
        for file in &mut schema.references {
            file.text = gathering::minified(schema.format, &file.text);
        }
    }
    if schema.text_bytes() > MAX_SCHEMA_BYTES {
        schema.text = gathering::minified(schema.format, &schema.text);
    }
    schema.check()
}
