//! Reads through one datum in the binary encoding, and allocates nothing.

use prost_reflect::prost::encoding::decode_varint;

use super::{Id, Shape, Type};
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

pub fn check(types: &[Type], body: &[u8]) -> CheckResult {
    let mut datum = Datum {
        types,
        budget: &StepBudget::new(),
        rest: body,
    };
    datum.value(0)?;
    match datum.rest.len() {
        0 => Ok(()),
        left => Err(SchemaFault::new(format_args!(
            "the datum uses only {} of the body's {} bytes",
            body.len() - left,
            body.len()
        ))),
    }
}

struct Datum<'a> {
    types: &'a [Type],
    budget: &'a StepBudget,
    rest: &'a [u8],
}

impl<'a> Datum<'a> {
    fn value(&mut self, id: Id) -> CheckResult {
        let Self { types, budget, .. } = *self;
        // A null takes no bytes, so the body's length is no bound on how many there are.
        budget.spend(1)?;
        match &types[id].shape {
            Shape::Null => Ok(()),
            Shape::Boolean if self.take(1)? > &[1][..] => {
                Err(SchemaFault::new("a boolean is neither 0 nor 1"))
            }
            Shape::Boolean => Ok(()),
            Shape::Int => i32::try_from(self.long()?)
                .map(drop)
                .map_err(|_| SchemaFault::new("an int does not fit in 32 bits")),
            Shape::Long => self.long().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Bytes => self.bytes().map(drop),
            Shape::String => self.string().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Enum { symbols, .. } => {
                self.choice("symbols of the enum", symbols.len()).map(drop)
            }
            Shape::Union(branches) => {
                let branch = self.choice("branches of the union", branches.len())?;
                self.value(branches[branch])
            }
            Shape::Array(of) => {
                self.blocks(|datum, index| datum.value(*of).map_err(|fault| fault.at(index)))
            }
            Shape::Map(of) => self.blocks(|datum, _| {
                let key = datum.string()?;
                datum.value(*of).map_err(|fault| fault.at(key))
            }),
            Shape::Record(fields) => budget.nested(|| {
                fields.iter().try_for_each(|field| {
                    self.value(field.of).map_err(|fault| fault.at(&field.name))
                })
            }),
        }
    }

    /// A negative count is followed by the block's size, which a reader may use to skip it.
    fn blocks(&mut self, item: impl Fn(&mut Self, u64) -> CheckResult) -> CheckResult {
        let mut index = 0;
        self.budget.nested(|| {
            while let Some(count) = Some(self.long()?).filter(|count| *count != 0) {
                let size = (count < 0).then(|| self.long()).transpose()?;
                let before = self.rest.len();
                for _ in 0..count.unsigned_abs() {
                    item(self, index)?;
                    index += 1;
                }
                if size.is_some_and(|size| usize::try_from(size) != Ok(before - self.rest.len())) {
                    return Err(SchemaFault::new(
                        "a block's size differs from its declared size",
                    ));
                }
            }
            Ok(())
        })
    }

    fn choice(&mut self, of: &str, count: usize) -> CheckResult<usize> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().filter(|index| *index < count);
        chosen.ok_or_else(|| {
            SchemaFault::new(format_args!(
                "the index {index} is out of range for the {count} {of}"
            ))
        })
    }

    fn string(&mut self) -> CheckResult<&'a str> {
        let bytes = self.bytes()?;
        self.budget.spend(bytes.len() / BYTES_PER_STEP)?;
        str::from_utf8(bytes).map_err(|_| SchemaFault::new("a string is not UTF-8"))
    }

    fn bytes(&mut self) -> CheckResult<&'a [u8]> {
        let length =
            usize::try_from(self.long()?).map_err(|_| SchemaFault::new("a length is negative"))?;
        self.take(length)
    }

    /// Protobuf's varint, in zig-zag form.
    fn long(&mut self) -> CheckResult<i64> {
        let raw = decode_varint(&mut self.rest)
            .map_err(|_| SchemaFault::new("a number is missing, truncated or too long"))?;
        Ok((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
    }

    fn take(&mut self, count: usize) -> CheckResult<&'a [u8]> {
        self.rest
            .split_off(..count)
            .ok_or_else(|| SchemaFault::new("the body ends in the middle of a value"))
    }
}
