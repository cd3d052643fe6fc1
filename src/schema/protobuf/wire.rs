//! Reads through one message in the binary encoding, and builds no value.

use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use smallvec::{SmallVec, smallvec};

use super::{Field, FieldType, Id, Message};
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

pub fn check(messages: &[Message], root: Id, mut body: &[u8]) -> CheckResult {
    Wire {
        messages,
        budget: StepBudget::new(),
    }
    .message(&messages[root], &mut body, None)
}

struct Wire<'a> {
    messages: &'a [Message],
    budget: StepBudget,
}

impl Wire<'_> {
    /// Reads to the end of `input`, or to the end of the `group` with that number.
    fn message(&self, message: &Message, input: &mut &[u8], group: Option<u32>) -> CheckResult {
        self.budget.spend(1 + message.required.len())?;
        let mut is_present: SmallVec<[bool; 16]> = smallvec![false; message.required.len()];
        while group.is_some() || !input.is_empty() {
            self.budget.spend(2)?;
            let (number, wire_type) =
                decode_key(input).map_err(|_| SchemaFault::new("a field's tag is not valid"))?;
            if wire_type == WireType::EndGroup && group == Some(number) {
                break;
            }
            match message.fields.get(&number) {
                Some(field) => self
                    .field(field, number, wire_type, input)
                    .map_err(|fault| fault.at(&field.name))?,
                None => self
                    .skip(number, wire_type, input)
                    .map_err(|fault| fault.at(format_args!("#{number}")))?,
            }
            if let Ok(index) = message.required.binary_search(&number) {
                is_present[index] = true;
            }
        }
        match is_present.iter().position(|is_present| !is_present) {
            Some(index) => Err(SchemaFault::new("this property is required")
                .at(&message.fields[&message.required[index]].name)),
            None => Ok(()),
        }
    }

    fn field(
        &self,
        Field {
            kind, is_repeated, ..
        }: &Field,
        number: u32,
        found: WireType,
        input: &mut &[u8],
    ) -> CheckResult {
        match (found, wire_type(kind)) {
            (found, wanted) if found == wanted => self.value(kind, number, input),
            // A reader must take a list of numbers whether it is packed or not.
            (WireType::LengthDelimited, wanted)
                if *is_repeated && wanted != WireType::StartGroup =>
            {
                let mut packed = delimited(input)?;
                while !packed.is_empty() {
                    self.budget.spend(1)?;
                    self.value(kind, number, &mut packed)?;
                }
                Ok(())
            }
            (found, wanted) => Err(SchemaFault::new(format_args!(
                "it has wire type {}, but its type, {}, requires {}",
                found as u8,
                kind.name(),
                wanted as u8
            ))),
        }
    }

    fn value(&self, kind: &FieldType, number: u32, input: &mut &[u8]) -> CheckResult {
        let int32 = |input| Ok(i32::try_from(varint(input)?.cast_signed()).ok());
        let is_in_range = match kind {
            FieldType::Bool => varint(input)? <= 1,
            FieldType::Uint32 | FieldType::Sint32 => u32::try_from(varint(input)?).is_ok(),
            FieldType::Int32 | FieldType::OpenEnum(_) => int32(input)?.is_some(),
            FieldType::ClosedEnum(values) => {
                int32(input)?.is_some_and(|value| values.numbers.contains(&value))
            }
            FieldType::String => {
                let text = delimited(input)?;
                self.budget.spend(text.len() / BYTES_PER_STEP)?;
                return str::from_utf8(text)
                    .map(drop)
                    .map_err(|_| SchemaFault::new("a string is not UTF-8"));
            }
            FieldType::Message(id) => {
                return self
                    .budget
                    .nested(|| self.message(&self.messages[*id], &mut delimited(input)?, None));
            }
            FieldType::Group(id) => {
                return self
                    .budget
                    .nested(|| self.message(&self.messages[*id], input, Some(number)));
            }
            _ => return self.skip(number, wire_type(kind), input),
        };
        if is_in_range {
            Ok(())
        } else {
            Err(SchemaFault::new(format_args!(
                "it is out of range for its {}",
                kind.name()
            )))
        }
    }

    fn skip(&self, number: u32, wire_type: WireType, input: &mut &[u8]) -> CheckResult {
        match wire_type {
            WireType::Varint => varint(input).map(drop),
            WireType::ThirtyTwoBit => take(input, 4).map(drop),
            WireType::SixtyFourBit => take(input, 8).map(drop),
            WireType::LengthDelimited => delimited(input).map(drop),
            WireType::StartGroup => self
                .budget
                .nested(|| self.message(&Message::default(), input, Some(number))),
            WireType::EndGroup => Err(SchemaFault::new(
                "an end-group tag has no matching start-group tag",
            )),
        }
    }
}

fn wire_type(kind: &FieldType) -> WireType {
    match kind {
        FieldType::Fixed32 | FieldType::Sfixed32 | FieldType::Float => WireType::ThirtyTwoBit,
        FieldType::Fixed64 | FieldType::Sfixed64 | FieldType::Double => WireType::SixtyFourBit,
        FieldType::String | FieldType::Bytes | FieldType::Message(_) => WireType::LengthDelimited,
        FieldType::Group(_) => WireType::StartGroup,
        _ => WireType::Varint,
    }
}

fn varint(input: &mut &[u8]) -> CheckResult<u64> {
    decode_varint(input).map_err(|_| SchemaFault::new("a number is missing, truncated or too long"))
}

fn delimited<'a>(input: &mut &'a [u8]) -> CheckResult<&'a [u8]> {
    let length = varint(input)?.try_into().unwrap_or(usize::MAX);
    take(input, length)
}

fn take<'a>(input: &mut &'a [u8], count: usize) -> CheckResult<&'a [u8]> {
    input
        .split_off(..count)
        .ok_or_else(|| SchemaFault::new("the message ends in the middle of a value"))
}
