//! Parses JSON on a budget, since a value can take a hundred times the memory of its text.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::model::limits::MAX_SCHEMA_DEPTH;
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

const VALUE_STEPS: usize = 8;
/// Even an object of one property takes a whole node of a B-tree.
const OBJECT_STEPS: usize = 64;

pub struct Document {
    pub value: Value,
    pub longest_path_bytes: usize,
}

/// A name that an object has twice is refused: parsers differ on which of the two counts.
pub fn parse(text: &[u8], budget: &StepBudget) -> CheckResult<Document> {
    let parse = ParseState {
        budget,
        fault: Cell::new(None),
        longest_path_bytes: Cell::new(0),
    };
    let mut source = serde_json::Deserializer::from_slice(text);
    let value = ValueParser {
        parse: &parse,
        depth: 0,
        path_bytes: 0,
    }
    .deserialize(&mut source);
    match value.and_then(|value| source.end().map(|()| value)) {
        Ok(value) => Ok(Document {
            value,
            longest_path_bytes: parse.longest_path_bytes.get(),
        }),
        Err(error) => Err(parse
            .fault
            .take()
            .unwrap_or_else(|| SchemaFault::new(format_args!("it is not JSON: {error}")))),
    }
}

struct ParseState<'a> {
    budget: &'a StepBudget,
    /// Why the parse was stopped, which serde's own error has no room for.
    fault: Cell<Option<SchemaFault>>,
    longest_path_bytes: Cell<usize>,
}

#[derive(Clone, Copy)]
struct ValueParser<'a> {
    parse: &'a ParseState<'a>,
    depth: usize,
    path_bytes: usize,
}

impl ValueParser<'_> {
    fn stop<E: de::Error>(self, fault: SchemaFault) -> E {
        self.parse.fault.set(Some(fault));
        E::custom("stopped")
    }

    fn spend<E: de::Error>(self, steps: usize) -> Result<(), E> {
        self.parse
            .budget
            .spend(steps)
            .map_err(|fault| self.stop(fault))
    }

    fn inside(self, segment_bytes: usize) -> Self {
        let path_bytes = self.path_bytes + 1 + segment_bytes;
        self.parse
            .longest_path_bytes
            .update(|longest| longest.max(path_bytes));
        Self {
            depth: self.depth + 1,
            path_bytes,
            ..self
        }
    }

    fn note_segment(self, segment: impl fmt::Display) {
        self.parse
            .fault
            .set(self.parse.fault.take().map(|fault| fault.at(segment)));
    }
}

impl<'de> DeserializeSeed<'de> for ValueParser<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.depth > MAX_SCHEMA_DEPTH {
            return Err(self.stop(StepBudget::too_deep()));
        }
        self.spend(VALUE_STEPS)?;
        source.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),+) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )+};
}

impl<'de> Visitor<'de> for ValueParser<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len() / BYTES_PER_STEP)
            .map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.spend(VALUE_STEPS)?;
        let mut items = Vec::new();
        let inside = self.inside(1);
        while let Some(item) = source
            .next_element_seed(inside)
            .inspect_err(|_| self.note_segment(items.len()))?
        {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.spend(OBJECT_STEPS)?;
        let mut members = Map::new();
        while let Some(name) = source.next_key::<String>()? {
            self.spend(VALUE_STEPS + name.len() / BYTES_PER_STEP)?;
            if members.contains_key(&name) {
                return Err(self.stop(SchemaFault::new("it appears twice").at(name)));
            }
            let member = source
                .next_value_seed(self.inside(name.len()))
                .inspect_err(|_| self.note_segment(&name))?;
            members.insert(name, member);
        }
        Ok(Value::Object(members))
    }
}
