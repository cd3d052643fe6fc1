//! Has the libraries parse and link a schema's files. It never opens a file.

use std::collections::{HashMap, HashSet, VecDeque};

use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
};
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::Compiler;
use protox::file::{FileResolver, GoogleFileResolver};

use super::features::Features;
use super::rewrite::{self, Rewritten};
use crate::model::limits::MAX_NAME_BYTES;
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::{File, Missing};

/// The schema, and the references that its imports reach.
pub struct Sources {
    root_name: String,
    parsed: HashMap<String, FileDescriptorProto>,
    features: Features,
    /// Most such imports declare only options, which are ignored. So they are a fault only if a
    /// type is not found.
    missing: Vec<Missing>,
}

pub fn is_well_known(name: &str) -> bool {
    name.starts_with("google/protobuf/")
        && DescriptorPool::global().get_file_by_name(name).is_some()
}

impl Sources {
    pub fn of(files: &[File<'_>]) -> CheckResult<Self> {
        let find = |name: &str| files.iter().find(|file| file.name == Some(name));
        let mut root_name = "schema.proto".to_owned();
        while find(&root_name).is_some() {
            root_name.insert(0, '_');
        }
        let mut sources = Self {
            root_name,
            parsed: HashMap::new(),
            features: Features::default(),
            missing: Vec::new(),
        };
        let mut pending = VecDeque::from([&files[0]]);
        while let Some(file) = pending.pop_front() {
            let name = file.name.unwrap_or(&sources.root_name).to_owned();
            if sources.parsed.contains_key(&name) {
                continue;
            }
            let mut parsed = parse(&name, file, &mut sources.features)?;
            retain_imports(&mut parsed, |import| {
                let given = find(import);
                pending.extend(given);
                let is_there = given.is_some() || is_well_known(import);
                sources.missing.extend((!is_there).then(|| Missing {
                    name: import.to_owned(),
                    referrer: file.name.map(str::to_owned),
                    paths: vec![import.to_owned()],
                    ids: Vec::new(),
                }));
                is_there
            });
            sources.parsed.insert(name, parsed);
        }
        Ok(sources)
    }

    pub fn into_missing(self) -> Vec<Missing> {
        self.missing
    }

    /// Returns the schema's own file.
    pub fn link(mut self) -> CheckResult<(FileDescriptor, Features)> {
        self.flatten_public_imports();
        // Checking a body needs no extension, so one that does not compile leaves the schema usable.
        let linked = self.try_link().or_else(|_| {
            for file in self.parsed.values_mut() {
                file.extension.clear();
                drop_extensions(&mut file.message_type);
            }
            self.try_link()
        });
        linked
            .map_err(|error| self.explain(&error))
            .map(|file| (file, self.features))
    }

    /// Makes each file import all that it sees through `import public`. The library follows those
    /// for one step only, and takes exponential time if many files share them.
    fn flatten_public_imports(&mut self) {
        let take_public = |(name, file): (&String, &mut FileDescriptorProto)| {
            let indexes = std::mem::take(&mut file.public_dependency).into_iter();
            (
                name.clone(),
                Vec::from_iter(indexes.map(|it| file.dependency[it as usize].clone())),
            )
        };
        let public: HashMap<_, _> = self.parsed.iter_mut().map(take_public).collect();
        for file in self.parsed.values_mut() {
            let direct = file.dependency.clone();
            let mut seen: HashSet<_> = direct.iter().collect();
            let mut pending = Vec::from_iter(&direct);
            while let Some(import) = pending.pop() {
                for further in public.get(import).into_iter().flatten() {
                    if seen.insert(further) {
                        file.dependency.push(further.clone());
                        pending.push(further);
                    }
                }
            }
        }
    }

    fn try_link(&self) -> Result<FileDescriptor, protox::Error> {
        let mut compiler = Compiler::with_file_resolver(Resolver(self.parsed.clone()));
        let pool = compiler.open_file(&self.root_name)?.descriptor_pool();
        Ok(pool
            .get_file_by_name(&self.root_name)
            .expect("the file has just been compiled"))
    }

    /// Names the imports that the failing file lacks, or else any that are missing.
    fn explain(&self, error: &protox::Error) -> SchemaFault {
        let file = error.file().filter(|name| *name != self.root_name);
        let mut missing = Vec::from_iter(&self.missing);
        if missing.iter().any(|it| it.referrer.as_deref() == file) {
            missing.retain(|it| it.referrer.as_deref() == file);
        }
        let names = Vec::from_iter(missing.iter().map(|it| it.name.as_str()));
        let fault = SchemaFault::new(error).in_file(file);
        match names[..] {
            [] => fault,
            _ => fault.advise(&format!(
                "these imports are not among the schema's references, and Tolva never fetches \
                 files: {:.300}",
                names.join(", ")
            )),
        }
    }
}

/// The parsed files, and then the well-known ones that are built into the library.
struct Resolver(HashMap<String, FileDescriptorProto>);

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<protox::file::File, protox::Error> {
        match self.0.get(name) {
            Some(file) => Ok(protox::file::File::from_file_descriptor_proto(file.clone())),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

/// A file with its options and with no type resolved, and whether it is in an edition.
pub fn parse_as_written(name: &str, file: &File<'_>) -> CheckResult<(FileDescriptorProto, bool)> {
    // Only a line feed ends a comment for the parser.
    let text = file.text.replace("\r\n", "\n").replace('\r', "\n");
    let Rewritten { text, is_edition } =
        rewrite::for_parser(&text).map_err(|fault| fault.in_file(file.name))?;
    // Only the debug form has the file, the line and the column.
    let parsed = protox::file::File::from_source(name, &text)
        .map_err(|error| SchemaFault::new(format_args!("{error:?}")))?
        .file_descriptor_proto()
        .clone();
    Ok((parsed, is_edition))
}

fn parse(name: &str, file: &File<'_>, features: &mut Features) -> CheckResult<FileDescriptorProto> {
    let (mut parsed, is_edition) = parse_as_written(name, file)?;
    check_scopes(&parsed.message_type, parsed.package().len())
        .and_then(|()| features.resolve(&mut parsed, is_edition))
        .map_err(|fault| fault.in_file(file.name))?;
    trim_file(&mut parsed);
    Ok(parsed)
}

fn retain_imports(file: &mut FileDescriptorProto, mut keep: impl FnMut(&str) -> bool) {
    let public = std::mem::take(&mut file.public_dependency);
    file.weak_dependency.clear();
    for (index, import) in (0..).zip(std::mem::take(&mut file.dependency)) {
        if !keep(&import) {
            continue;
        }
        if public.binary_search(&index).is_ok() {
            file.public_dependency.push(file.dependency.len() as i32);
        }
        file.dependency.push(import);
    }
}

/// Every field's full name repeats that of its scope, which is why those are kept short.
fn check_scopes(messages: &[DescriptorProto], scope_bytes: usize) -> CheckResult {
    if scope_bytes > MAX_NAME_BYTES {
        return Err(SchemaFault::over_limit(format_args!(
            "a full name is longer than the limit of {MAX_NAME_BYTES} bytes"
        )));
    }
    messages
        .iter()
        .try_for_each(|it| check_scopes(&it.nested_type, scope_bytes + 1 + it.name().len()))
}

fn drop_extensions(messages: &mut [DescriptorProto]) {
    for message in messages {
        message.extension.clear();
        drop_extensions(&mut message.nested_type);
    }
}

/// Drops what has no bearing on the encoding. Options above all: their values nest without limit,
/// and the library reads them by recursion.
fn trim_file(file: &mut FileDescriptorProto) {
    file.options = None;
    file.source_code_info = None;
    file.service.clear();
    trim_extensions(&mut file.extension);
    trim_types(&mut file.message_type, &mut file.enum_type);
}

fn trim_field(field: &mut FieldDescriptorProto) {
    field.options = None;
    // Names that clash only in JSON do not matter here.
    field.json_name = field.name.clone();
}

/// Drops the declarations of custom options too, since they often need an import that is missing.
fn trim_extensions(extensions: &mut Vec<FieldDescriptorProto>) {
    extensions.retain(|it| {
        !it.extendee()
            .trim_start_matches('.')
            .starts_with("google.protobuf.")
    });
    extensions.iter_mut().for_each(trim_field);
}

pub fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|it| it.map_entry())
}

/// The Java serializers write a map as a list of messages that have `option map_entry = true`.
fn note_explicit_map_entry(message: &mut DescriptorProto) {
    let has_key_and_value = message.field.iter().map(|it| it.number()).eq([1, 2]);
    if let Some(options) = message.options.as_mut().filter(|_| has_key_and_value)
        && options.uninterpreted_option.iter().any(|option| {
            option.identifier_value() == "true"
                && matches!(&option.name[..], [it] if it.name_part == "map_entry")
        })
    {
        options.map_entry = Some(true);
    }
}

fn trim_types(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    for it in enums {
        it.value.iter_mut().for_each(|value| value.options = None);
        it.options.iter_mut().for_each(|options| {
            options.uninterpreted_option.retain(|option| {
                option.aggregate_value.is_none()
                    && matches!(&option.name[..], [it] if it.name_part == "allow_alias")
            });
        });
    }
    // A registry's message indexes count only the messages that the text spells out.
    messages.sort_by_key(is_map_entry);
    for it in messages {
        note_explicit_map_entry(it);
        it.options
            .iter_mut()
            .for_each(|options| options.uninterpreted_option.clear());
        it.field.iter_mut().for_each(trim_field);
        trim_extensions(&mut it.extension);
        it.oneof_decl
            .iter_mut()
            .for_each(|oneof| oneof.options = None);
        it.extension_range
            .iter_mut()
            .for_each(|range| range.options = None);
        trim_types(&mut it.nested_type, &mut it.enum_type);
    }
}
