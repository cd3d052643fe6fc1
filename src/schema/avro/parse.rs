//! From a schema's files to its types.
//!
//! A named type gets its place in the table when it is first mentioned, so the files may come in any
//! order and may use each other's types in a circle. Within one file, a type is defined before it
//! is used, as the specification demands.

use std::collections::{BTreeMap, HashSet};
use std::mem::discriminant;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::name::{Name, check_identifier};
use super::{Field, Id, Shape, Type, defaults};
use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::file::{File, Missing};
use crate::schema::json;

type Object = Map<String, Value>;

/// A reference's name, or `None` for the schema itself.
type FileName<'a> = Option<&'a str>;

pub struct Table<'a> {
    types: Vec<Type>,
    named: BTreeMap<Name, Named<'a>>,
    /// Definitions of a type that an earlier file has defined too. Tools that write `.avsc` files
    /// copy a shared type into each.
    repeats: Vec<(Id, FileName<'a>)>,
    /// The records that are being read. A record may refer to itself by an alias.
    enclosing: Vec<Id>,
    file: FileName<'a>,
    budget: StepBudget,
}

struct Named<'a> {
    id: Id,
    is_defined: bool,
    /// The last file to define it, or until one does, the last to use it.
    file: FileName<'a>,
}

impl<'a> Table<'a> {
    pub fn of(files: &[File<'a>]) -> CheckResult<Self> {
        let mut table = Self {
            types: Vec::new(),
            named: BTreeMap::new(),
            repeats: Vec::new(),
            enclosing: Vec::new(),
            file: None,
            budget: StepBudget::new(),
        };
        for file in files {
            table.file = file.name;
            json::parse(file.text.as_bytes(), &table.budget)
                .and_then(|source| table.add(&source.value, &Arc::default()))
                .map_err(|fault| fault.in_file(file.name))?;
        }
        Ok(table)
    }

    pub fn missing(&self) -> Vec<Missing> {
        let describe = |(name, named): (&Name, &Named<'_>)| {
            let full = name.to_string();
            let stems = [&full, &full.replace('.', "/"), name.short()];
            Missing {
                referrer: named.file.map(str::to_owned),
                paths: stems.map(|stem| format!("{stem}.avsc")).into(),
                ids: vec![full.clone()],
                name: full,
            }
        };
        let undefined = self.named.iter().filter(|(_, it)| !it.is_defined);
        undefined.map(describe).collect()
    }

    pub fn defined(&self) -> Vec<String> {
        let names = self.types.iter().filter_map(|it| it.name.as_ref());
        let names = names.filter(|name| self.named[name].is_defined);
        names.map(Name::to_string).collect()
    }

    /// Makes the checks that need every type to be known.
    pub fn finish(self) -> CheckResult<Vec<Type>> {
        if let Some((name, named)) = self.named.iter().find(|(_, it)| !it.is_defined) {
            let fault = SchemaFault::new(format_args!("the type {name} is not defined"));
            let advice = "correct the name, or add the file that defines the type as a reference";
            return Err(fault.advise(advice).in_file(named.file));
        }
        for &(repeat, file) in &self.repeats {
            let name = self.types[repeat].name.as_ref().expect("it is defined");
            if !self.are_defined_alike(self.named[name].id, repeat) {
                let reason = format!("the type {name} is defined differently in another file");
                return Err(SchemaFault::new(reason).in_file(file));
            }
        }
        defaults::check(&self.types, &self.budget).map(|()| self.types)
    }

    fn push(&mut self, shape: Shape) -> Id {
        self.types.push(Type::unnamed(shape));
        self.types.len() - 1
    }

    fn add(&mut self, source: &Value, namespace: &Arc<str>) -> CheckResult<Id> {
        match source {
            Value::String(name) => match primitive(name) {
                Some(shape) => Ok(self.push(shape)),
                None => self.refer_to(name, namespace),
            },
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => self.complex(object, namespace),
            _ => Err(SchemaFault::new(
                "a type is not a name, an object or a list",
            )),
        }
    }

    fn complex(&mut self, object: &Object, namespace: &Arc<str>) -> CheckResult<Id> {
        let kind = required(object, "a type", "type")?;
        let id = match kind.as_str() {
            Some(kind @ ("record" | "error" | "enum" | "fixed")) if object.contains_key("name") => {
                self.define(kind, object, namespace)?
            }
            Some(kind @ ("record" | "enum" | "fixed")) => {
                return Err(SchemaFault::new(format_args!("the {kind} has no \"name\"")));
            }
            Some("array") => {
                let id = self.push(Shape::Null);
                let items = self.add(required(object, "an array", "items")?, namespace)?;
                self.types[id].shape = Shape::Array(items);
                id
            }
            Some("map") => {
                let id = self.push(Shape::Null);
                let values = self.add(required(object, "a map", "values")?, namespace)?;
                self.types[id].shape = Shape::Map(values);
                id
            }
            _ => {
                let id = self.add(kind, namespace)?;
                // One use of a named type cannot change it.
                if self.types[id].name.is_some() && !kind.is_object() {
                    return Ok(id);
                }
                id
            }
        };
        if let Some(logical_type) = logical_type(object, &self.types[id].shape) {
            self.types[id].logical_type = Some(logical_type);
        }
        Ok(id)
    }

    fn union(&mut self, sources: &[Value], namespace: &Arc<str>) -> CheckResult<Id> {
        let id = self.push(Shape::Union(Vec::new()));
        let mut branches = Vec::new();
        let mut kinds = HashSet::new();
        let mut named = HashSet::new();
        for source in sources {
            let branch = self.add(source, namespace)?;
            let is_new = match &self.types[branch] {
                Type {
                    shape: Shape::Union(_),
                    name: None,
                    ..
                } => {
                    return Err(SchemaFault::new("a union directly contains another union"));
                }
                Type {
                    name: Some(name), ..
                } => named.insert(self.named[name].id),
                Type { shape, .. } => kinds.insert(discriminant(shape)),
            };
            if !is_new {
                let branch = &self.types[branch];
                let twice = branch
                    .name
                    .as_ref()
                    .map_or_else(|| branch.describe(), Name::to_string);
                return Err(SchemaFault::new(format_args!(
                    "a union contains {twice} twice"
                )));
            }
            branches.push(branch);
        }
        self.types[id].shape = Shape::Union(branches);
        Ok(id)
    }

    fn refer_to(&mut self, written: &str, namespace: &Arc<str>) -> CheckResult<Id> {
        let name = Name::new(written, namespace)?;
        name.check_spelling()?;
        if let Some(named) = self.named.get_mut(&name) {
            if !named.is_defined {
                named.file = self.file;
            }
            return Ok(named.id);
        }
        for &record in &self.enclosing {
            self.budget.spend(self.types[record].aliases.len())?;
            if self.types[record].aliases.contains(&name) {
                return Ok(record);
            }
        }
        Ok(self.reserve(name))
    }

    /// Gives a place to a type whose definition is still to come.
    fn reserve(&mut self, name: Name) -> Id {
        let id = self.push(Shape::Null);
        self.types[id].name = Some(name.clone());
        let named = Named {
            id,
            is_defined: false,
            file: self.file,
        };
        self.named.insert(name, named);
        id
    }

    /// The place for a definition of `name`.
    fn place_of(&mut self, name: &Name) -> CheckResult<Id> {
        let id = match self.named.get(name) {
            None => self.reserve(name.clone()),
            Some(named) if named.file == self.file => {
                return Err(SchemaFault::new(match named.is_defined {
                    true => format!("the type {name} is defined twice"),
                    false => format!("the type {name} is used before it is defined"),
                }));
            }
            Some(named) if named.is_defined => {
                let repeat = self.push(Shape::Null);
                self.types[repeat].name = Some(name.clone());
                self.repeats.push((repeat, self.file));
                repeat
            }
            Some(named) => named.id,
        };
        let named = self.named.get_mut(name).expect("it has been reserved");
        named.is_defined = true;
        named.file = self.file;
        Ok(id)
    }

    fn define(&mut self, kind: &str, object: &Object, enclosing: &Arc<str>) -> CheckResult<Id> {
        let own_namespace = match object.get("namespace") {
            None | Some(Value::Null) => None,
            Some(namespace) => Some(Arc::from(text(namespace, "a namespace")?)),
        };
        let written = text(&object["name"], "a name")?;
        let name = Name::new(written, own_namespace.as_ref().unwrap_or(enclosing))?;
        name.check_spelling()?;
        let id = self.place_of(&name)?;
        self.types[id].aliases = aliases(object)?
            .into_iter()
            .map(|alias| Name::new(alias, name.namespace()))
            .collect::<CheckResult<_>>()?;
        self.types[id].shape = match kind {
            "enum" => enumeration(object)?,
            "fixed" => fixed(object)?,
            _ => {
                self.enclosing.push(id);
                let fields = self.fields(object, name.namespace())?;
                self.enclosing.pop();
                Shape::Record(fields)
            }
        };
        Ok(id)
    }

    fn fields(&mut self, record: &Object, namespace: &Arc<str>) -> CheckResult<Vec<Field>> {
        let mut names = HashSet::new();
        let mut fields = Vec::new();
        for source in list(required(record, "a record", "fields")?, "\"fields\"")? {
            let source = source
                .as_object()
                .ok_or_else(|| SchemaFault::new("a field is not an object"))?;
            let name = text(required(source, "a field", "name")?, "a field's name")?;
            check_identifier(name)?;
            if !names.insert(name) {
                return Err(SchemaFault::new("the record has two fields with this name").at(name));
            }
            let of = required(source, "the field", "type").and_then(|it| self.add(it, namespace));
            fields.push(Field {
                name: name.to_owned(),
                aliases: aliases(source)?.into_iter().map(str::to_owned).collect(),
                of: of.map_err(|fault| fault.at(name))?,
                default: source.get("default").cloned(),
            });
        }
        Ok(fields)
    }

    /// Whether two definitions have the same encoding and defaults.
    fn are_defined_alike(&self, one: Id, other: Id) -> bool {
        let are_alike =
            |one: &Id, other: &Id| match (&self.types[*one].name, &self.types[*other].name) {
                (None, None) => self.are_defined_alike(*one, *other),
                (one, other) => one == other,
            };
        let are_same_field = |(one, other): (&Field, &Field)| {
            (&one.name, &one.default) == (&other.name, &other.default)
                && are_alike(&one.of, &other.of)
        };
        let (one, other) = (&self.types[one], &self.types[other]);
        let are_shapes_alike = match (&one.shape, &other.shape) {
            (Shape::Fixed(one), Shape::Fixed(other)) => one == other,
            (Shape::Enum { symbols: one, .. }, Shape::Enum { symbols: other, .. }) => one == other,
            (Shape::Array(one), Shape::Array(other)) | (Shape::Map(one), Shape::Map(other)) => {
                are_alike(one, other)
            }
            (Shape::Union(one), Shape::Union(other)) => {
                one.len() == other.len() && one.iter().zip(other).all(|(a, b)| are_alike(a, b))
            }
            (Shape::Record(one), Shape::Record(other)) => {
                one.len() == other.len() && one.iter().zip(other).all(are_same_field)
            }
            (one, other) => discriminant(one) == discriminant(other),
        };
        are_shapes_alike && one.logical_type == other.logical_type
    }
}

fn primitive(name: &str) -> Option<Shape> {
    Some(match name {
        "null" => Shape::Null,
        "boolean" => Shape::Boolean,
        "int" => Shape::Int,
        "long" => Shape::Long,
        "float" => Shape::Float,
        "double" => Shape::Double,
        "bytes" => Shape::Bytes,
        "string" => Shape::String,
        _ => return None,
    })
}

fn enumeration(object: &Object) -> CheckResult<Shape> {
    let mut symbols = BTreeMap::new();
    for symbol in list(required(object, "an enum", "symbols")?, "\"symbols\"")? {
        let symbol = text(symbol, "a symbol")?;
        check_identifier(symbol)?;
        if symbols.insert(symbol.to_owned(), symbols.len()).is_some() {
            return Err(SchemaFault::new(format_args!(
                "an enum has the symbol {symbol} twice"
            )));
        }
    }
    let default = object.get("default").cloned();
    if let Some(default) = &default
        && !default.as_str().is_some_and(|it| symbols.contains_key(it))
    {
        return Err(SchemaFault::new(
            "an enum's default is not one of its symbols",
        ));
    }
    Ok(Shape::Enum { symbols, default })
}

fn fixed(object: &Object) -> CheckResult<Shape> {
    let size = required(object, "a fixed", "size")?.as_u64();
    size.and_then(|size| size.try_into().ok())
        .map(Shape::Fixed)
        .ok_or_else(|| SchemaFault::new("the size of a fixed type is not a whole number of bytes"))
}

/// One that is unknown, or not valid for its type, is ignored, as the specification demands.
fn logical_type(object: &Object, shape: &Shape) -> Option<String> {
    let name = object.get("logicalType")?.as_str()?;
    match (name, shape) {
        ("decimal", Shape::Bytes | Shape::Fixed(_)) => {
            let precision = object.get("precision")?.as_u64()?;
            let scale = object.get("scale").map_or(Some(0), Value::as_u64)?;
            (precision > 0 && scale <= precision).then(|| format!("decimal({precision}, {scale})"))
        }
        ("big-decimal", Shape::Bytes)
        | ("uuid", Shape::String | Shape::Bytes | Shape::Fixed(16))
        | ("duration", Shape::Fixed(12))
        | ("date" | "time-millis", Shape::Int)
        | (
            "time-micros"
            | "timestamp-millis"
            | "timestamp-micros"
            | "timestamp-nanos"
            | "local-timestamp-millis"
            | "local-timestamp-micros"
            | "local-timestamp-nanos",
            Shape::Long,
        ) => Some(name.to_owned()),
        _ => None,
    }
}

fn aliases(object: &Object) -> CheckResult<Vec<&str>> {
    let Some(aliases) = object.get("aliases").filter(|it| !it.is_null()) else {
        return Ok(Vec::new());
    };
    let aliases = list(aliases, "\"aliases\"")?.iter();
    aliases.map(|alias| text(alias, "an alias")).collect()
}

fn required<'v>(object: &'v Object, what: &str, key: &str) -> CheckResult<&'v Value> {
    let absent = || SchemaFault::new(format_args!("{what} has no {key:?}"));
    object.get(key).ok_or_else(absent)
}

fn text<'v>(value: &'v Value, what: &str) -> CheckResult<&'v str> {
    let other = || SchemaFault::new(format_args!("{what} is not a string"));
    value.as_str().ok_or_else(other)
}

fn list<'v>(value: &'v Value, what: &str) -> CheckResult<&'v Vec<Value>> {
    let other = || SchemaFault::new(format_args!("{what} is not a list"));
    value.as_array().ok_or_else(other)
}
