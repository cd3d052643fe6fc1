//! A view of a body that charges the library for each look at it.
//!
//! A validation cannot be stopped from outside. So once the budget is spent, every value shows as
//! null and every container as ended: the walk then runs out by itself, and its answer is thrown
//! away.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::slice;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp};
use serde_json::{Map, Number, Value, map};

use super::cost::Rates;
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

/// A quarter of a thread's usual stack.
const MAX_STACK_BYTES: usize = 512 << 10;
const STATES_PER_STEP: usize = 8;
const LOOKUP_STEPS: usize = 2;
const ERROR_STEPS: usize = 100;
/// What is left, after the first error, for those that tell the branches of an `anyOf` apart.
const BRANCH_ERRORS_STEPS: usize = 200 * ERROR_STEPS;

pub struct Meter<'a> {
    budget: StepBudget,
    rates: &'a Rates,
    stack_start: usize,
    is_too_deep: Cell<bool>,
    saw_first_error: Cell<bool>,
}

impl<'a> Meter<'a> {
    pub fn new(budget: StepBudget, rates: &'a Rates) -> Self {
        Self {
            budget,
            rates,
            stack_start: stack_position(),
            is_too_deep: Cell::new(false),
            saw_first_error: Cell::new(false),
        }
    }

    pub fn on(&'a self, value: &'a Value) -> MeteredValue<'a> {
        MeteredValue {
            value,
            name: None,
            meter: self,
        }
    }

    pub fn check_within_limits(&self) -> CheckResult {
        if self.is_too_deep.get() {
            return Err(SchemaFault::over_limit(
                "it is nested too deeply for a schema with so many references",
            ));
        }
        self.budget.spend(0)
    }

    /// Whether the first error was found in the body as it is.
    pub fn saw_first_error(&self) -> bool {
        self.saw_first_error.get()
    }

    /// Charges for going into a part, which is the only way for a walk to get deeper without end.
    fn enter(&'a self, part: &'a Value, steps: usize) -> Option<MeteredValue<'a>> {
        if self.stack_start.abs_diff(stack_position()) > MAX_STACK_BYTES {
            self.is_too_deep.set(true);
            self.budget.lower_to(0);
        }
        self.budget
            .take(self.rates.part_steps.saturating_add(steps))
            .then(|| self.on(part))
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

fn scan_steps(text: &str, states: usize) -> usize {
    text.len() / BYTES_PER_STEP + text.len().saturating_mul(states) / STATES_PER_STEP
}

/// Selects metered values as the validator's representation of JSON.
pub struct Metered;

#[derive(Clone, Copy)]
pub struct MeteredValue<'a> {
    value: &'a Value,
    /// The property that holds it, if it was reached by going through an object's members.
    name: Option<&'a String>,
    meter: &'a Meter<'a>,
}

/// An object, an array, or a walk through one.
pub struct Parts<'a, T>(T, &'a Meter<'a>);

impl Json for Metered {
    type Node<'a> = MeteredValue<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    /// Only the default `try_for_each_name_node` calls this. Ours keeps the names on the body's
    /// meter.
    fn with_string_node<T>((): &mut (), name: &str, look: impl FnOnce(MeteredValue<'_>) -> T) -> T {
        look(Meter::new(StepBudget::new(), &Rates::default()).on(&name.into()))
    }
}

impl<'a> MeteredValue<'a> {
    fn look(&self, steps: impl FnOnce(&Rates) -> usize) -> &'a Value {
        if self.meter.budget.take(steps(self.meter.rates)) {
            self.value
        } else {
            &Value::Null
        }
    }

    /// The string, if it is one and the budget allows `steps` for each of its bytes.
    pub fn text_at(&self, steps: usize) -> Option<&'a str> {
        self.charge_for(self.value.as_str(), steps)
    }

    /// The same for the name of the property that holds it.
    pub fn name_at(&self, steps: usize) -> Option<&'a str> {
        self.charge_for(self.name.map(String::as_str), steps)
    }

    fn charge_for(&self, text: Option<&'a str>, steps: usize) -> Option<&'a str> {
        let bytes = text.map_or(0, |text| text.len() + 1);
        let is_paid = self.meter.budget.take(1 + bytes.saturating_mul(steps));
        text.filter(|_| is_paid)
    }

    fn read_cheaply(&self) -> &'a Value {
        self.look(|_| 1)
    }

    fn text(&self, states: impl FnOnce(&Rates) -> usize) -> Option<&'a str> {
        self.look(|rates| {
            1 + self
                .value
                .as_str()
                .map_or(0, |text| scan_steps(text, states(rates)))
        })
        .as_str()
    }
}

impl<'a> Node<'a, Metered> for MeteredValue<'a> {
    type Object = Parts<'a, &'a Map<String, Value>>;
    type Array = Parts<'a, &'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        Some(Parts(self.read_cheaply().as_object()?, self.meter))
    }

    fn as_array(&self) -> Option<Self::Array> {
        Some(Parts(self.read_cheaply().as_array()?, self.meter))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.text(|rates| rates.string_states).map(Cow::Borrowed)
    }

    fn string_length(&self) -> Option<u64> {
        self.text(|_| 0).map(|text| text.chars().count() as u64)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look(|rates| {
            if self.value.is_number() {
                rates.number_steps
            } else {
                1
            }
        })
        .as_number()
    }

    fn is_number(&self) -> bool {
        self.read_cheaply().is_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read_cheaply().as_bool()
    }

    fn is_null(&self) -> bool {
        self.read_cheaply().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.read_cheaply())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(self.look(|_| size_steps(expected)), expected)
    }

    /// The library asks for this only to make an error, which is to hold no part of the body.
    fn to_value(&self) -> Cow<'a, Value> {
        if self.meter.budget.take(ERROR_STEPS) {
            self.meter.saw_first_error.set(true);
            self.meter.budget.lower_to(BRANCH_ERRORS_STEPS);
        }
        Cow::Owned(Value::Null)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.value)
    }
}

impl<'a> Object<'a, Metered> for Parts<'a, &'a Map<String, Value>> {
    type Node = MeteredValue<'a>;
    type MemberName = &'a str;
    type MembersIter = Parts<'a, map::Iter<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, name: &String) -> Option<MeteredValue<'a>> {
        let is_paid = self
            .1
            .budget
            .take(LOOKUP_STEPS + name.len() / BYTES_PER_STEP);
        self.1.enter(is_paid.then(|| self.0.get(name))??, 0)
    }

    fn members(&self) -> Self::MembersIter {
        Parts(self.0.iter(), self.1)
    }

    fn try_for_each_name_node<B>(
        &self,
        (): &mut (),
        mut look: impl FnMut(MeteredValue<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.members()
            .try_for_each(|(name, _)| look(self.1.on(&name.into())))
    }
}

impl<'a> Iterator for Parts<'a, map::Iter<'a>> {
    type Item = (&'a str, MeteredValue<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, member) = self.0.next()?;
        let member = self
            .1
            .enter(member, scan_steps(name, self.1.rates.name_states))?;
        Some((
            name,
            MeteredValue {
                name: Some(name),
                ..member
            },
        ))
    }
}

impl<'a> Array<'a, Metered> for Parts<'a, &'a [Value]> {
    type Node = MeteredValue<'a>;
    type ElementsIter = Parts<'a, slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        Parts(self.0.iter(), self.1)
    }

    /// The library's hash leaves out how arrays nest, so items can be made to collide in it.
    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.0
            .iter()
            .all(|item| self.1.budget.take(8 * size_steps(item)) && seen.insert(Normal::of(item)))
    }
}

impl<'a> Iterator for Parts<'a, slice::Iter<'a, Value>> {
    type Item = MeteredValue<'a>;

    fn next(&mut self) -> Option<MeteredValue<'a>> {
        self.1.enter(self.0.next()?, 0)
    }
}

pub fn size_steps(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => scan_steps(text, 0),
        Value::Array(items) => items.iter().map(size_steps).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(name, it)| scan_steps(name, 0) + size_steps(it))
            .sum(),
        _ => 0,
    }
}

/// A value under the schema's idea of equality, in which `1.0` is `1`.
#[derive(PartialEq, Eq, Hash)]
enum Normal<'a> {
    Whole(i128),
    Array(Vec<Self>),
    Object(BTreeMap<&'a String, Self>),
    Other(&'a Value),
}

impl<'a> Normal<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Array(items) => Self::Array(items.iter().map(Self::of).collect()),
            Value::Object(members) => Self::Object(
                members
                    .iter()
                    .map(|(name, it)| (name, Self::of(it)))
                    .collect(),
            ),
            _ => whole(value).map_or(Self::Other(value), Self::Whole),
        }
    }
}

/// The number, if it has no fraction.
pub fn whole(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or_else(|| {
        number
            .as_f64()
            .filter(|it| it.fract() == 0.0 && it.abs() < 1e38)
            .map(|it| it as i128)
    })
}
