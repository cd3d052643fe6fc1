//! One of the cases that a writer's schema falls into: a single type or a single value, under some
//! subschemas.
//!
//! A case may claim more values than the writer can write, and never fewer. So a keyword that is
//! not understood here can make a check fail, and cannot make one pass.

use std::cmp::Ordering;
use std::fmt;

use serde_json::Value;

use super::graph::{Id, Node};
use super::meter::whole;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum JsonKind {
    Null,
    Boolean,
    Integer,
    Fraction,
    String,
    Array,
    Object,
}

impl JsonKind {
    pub const ALL: [Self; 7] = [
        Self::Null,
        Self::Boolean,
        Self::Integer,
        Self::Fraction,
        Self::String,
        Self::Array,
        Self::Object,
    ];

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => {
                Self::Integer
            }
            Value::Number(_) => Self::Fraction,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    pub fn is_allowed_by(self, node: &Node) -> bool {
        let is_named = |name: &Value| {
            matches!(
                (name.as_str().unwrap_or_default(), self),
                ("null", Self::Null)
                    | ("boolean", Self::Boolean)
                    | ("integer" | "number", Self::Integer)
                    | ("number", Self::Fraction)
                    | ("string", Self::String)
                    | ("array", Self::Array)
                    | ("object", Self::Object)
            )
        };
        node.value("type").is_none_or(|it| {
            it.as_array()
                .map_or_else(|| is_named(it), |names| names.iter().any(is_named))
        })
    }

    /// Whether `keyword` says anything about values of this kind.
    pub fn is_bound_by(self, keyword: &str) -> bool {
        match keyword {
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
                matches!(self, Self::Integer | Self::Fraction)
            }
            "minLength" | "maxLength" | "pattern" | "format" | "contentEncoding" => {
                self == Self::String
            }
            "uniqueItems" | "items" | "contains" | "minContains" | "maxContains" => {
                self == Self::Array
            }
            "required" | "properties" | "propertyNames" => self == Self::Object,
            _ if keyword.ends_with("Items") => self == Self::Array,
            _ if keyword.ends_with("Properties") || keyword.starts_with("dependen") => {
                self == Self::Object
            }
            _ => true,
        }
    }
}

pub struct WriterCase<'a> {
    /// They all apply.
    pub parts: &'a [&'a Node],
    /// The same subschemas.
    pub ids: &'a [Id],
    pub kind: JsonKind,
    pub value: Option<&'a Value>,
}

impl WriterCase<'_> {
    fn arguments(&self, keyword: &str) -> impl Iterator<Item = &Value> {
        self.parts
            .iter()
            .filter_map(move |part| part.value(keyword))
    }

    /// Whether the case keeps to a bound such as `maxLength`. `None` if `keyword` is no bound.
    pub fn is_within(&self, keyword: &str, bound: &Value) -> Option<bool> {
        let (inward, inclusive, exclusive) = match keyword {
            "minimum" | "exclusiveMinimum" => (Ordering::Greater, "minimum", "exclusiveMinimum"),
            "maximum" | "exclusiveMaximum" => (Ordering::Less, "maximum", "exclusiveMaximum"),
            "minLength" | "minItems" | "minProperties" => (Ordering::Greater, keyword, ""),
            "maxLength" | "maxItems" | "maxProperties" => (Ordering::Less, keyword, ""),
            _ => return None,
        };
        let measure = match self.value {
            Some(Value::String(text)) => Some(text.chars().count().into()),
            Some(Value::Array(items)) => Some(items.len().into()),
            Some(Value::Object(members)) => Some(members.len().into()),
            Some(number) => Some(number.clone()),
            None => (exclusive.is_empty() && inward.is_gt()).then(|| 0.into()),
        };
        // For integers, "over 4" is "at least 5".
        let next_integer = |edge| {
            Some(Value::from(
                i64::try_from(whole(edge)? + inward as i128).ok()?,
            ))
        };
        let stepped = self
            .arguments(exclusive)
            .filter(|_| self.kind == JsonKind::Integer)
            .filter_map(next_integer);
        let mut reached = self
            .arguments(inclusive)
            .cloned()
            .chain(measure)
            .chain(stepped);
        let is_inside = |edge: &Value, may_touch| {
            compare(edge, bound).is_some_and(|side| side == inward || (may_touch && side.is_eq()))
        };
        Some(
            reached.any(|edge| is_inside(&edge, keyword == inclusive))
                || self.arguments(exclusive).any(|edge| is_inside(edge, true)),
        )
    }

    pub fn is_multiple_of(&self, divisor: &Value) -> bool {
        let one = (self.kind == JsonKind::Integer).then_some(1);
        let mut factors = self
            .arguments("multipleOf")
            .chain(self.value)
            .filter_map(whole)
            .chain(one);
        whole(divisor)
            .is_some_and(|divisor| factors.any(|factor| factor.checked_rem(divisor) == Some(0)))
    }

    pub fn requires(&self, name: &str) -> bool {
        self.value.is_some_and(|value| value.get(name).is_some())
            || self
                .parts
                .iter()
                .any(|part| part.required().any(|required| required == name))
    }

    pub fn declares(&self, name: &str) -> bool {
        self.requires(name)
            || self
                .parts
                .iter()
                .any(|part| part.named("properties").contains_key(name))
    }

    /// The subschemas of the property `name`, or for `None`, of those that no part declares.
    pub fn property(&self, name: Option<&str>) -> Vec<Id> {
        self.property_outside(name, &Node::default())
    }

    /// The same, given that the name matches none of the `patternProperties` of `other`.
    pub fn property_outside(&self, name: Option<&str>, other: &Node) -> Vec<Id> {
        let unmatched = other.named("patternProperties");
        let of = |part: &&Node| {
            let declared = name
                .and_then(|name| part.named("properties").get(name))
                .copied();
            let mut patterns = part.named("patternProperties").keys();
            declared.or_else(|| {
                part.subschemas("additionalProperties")
                    .find(|_| patterns.all(|it| unmatched.contains_key(it)))
            })
        };
        self.parts.iter().filter_map(of).collect()
    }

    pub fn item(&self, index: usize) -> Vec<Id> {
        self.parts
            .iter()
            .filter_map(|part| item(part, index))
            .collect()
    }
}

pub fn item(node: &Node, index: usize) -> Option<Id> {
    node.subschemas("prefixItems")
        .nth(index)
        .or_else(|| node.subschemas("items").next())
}

/// Whole numbers are compared exactly, since a float cannot tell large ones apart.
fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (whole(one), whole(other)) {
        (Some(one), Some(other)) => Some(one.cmp(&other)),
        _ => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

impl fmt::Display for WriterCase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.value, self.kind) {
            (Some(value), _) => return write!(f, "{:.80}", value.to_string()),
            (_, JsonKind::Null) => "null",
            (_, JsonKind::Boolean) => "a boolean",
            (_, JsonKind::Integer) => "an integer",
            (_, JsonKind::Fraction) => "a number with a fraction",
            (_, JsonKind::String) => "a string",
            (_, JsonKind::Array) => "an array",
            (_, JsonKind::Object) => "an object",
        })
    }
}
