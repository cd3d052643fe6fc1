//! Accepts `5000.0` where an integer is expected. JSON Schema counts it as one, and many languages
//! write the result of a multiplication that way.
//!
//! serde has no setting for this, so [`WholeNumbers`] wraps a deserializer and every visitor and
//! accessor that passes through it.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

/// From this value up, a float cannot represent every integer, so it may have been rounded.
const INEXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

pub struct WholeNumbers<T>(pub T);

macro_rules! pass_visitor {
    ($($method:ident($($name:ident: $type:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($name,)* WholeNumbers(visitor))
        }
    )+};
}

macro_rules! pass_value {
    ($($method:ident($($name:ident: $type:ty)?))+) => {$(
        fn $method<E: Error>(self, $($name: $type)?) -> Result<Self::Value, E> {
            self.0.$method($($name)?)
        }
    )+};
}

macro_rules! pass_source {
    ($($method:ident($trait:ident))+) => {$(
        fn $method<S: $trait<'de>>(self, source: S) -> Result<Self::Value, S::Error> {
            self.0.$method(WholeNumbers(source))
        }
    )+};
}

impl<'de, T: Visitor<'de>> Visitor<'de> for WholeNumbers<T> {
    type Value = T::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        let is_whole = number.fract() == 0.0 && number.abs() < INEXACT;
        match is_whole {
            true if number < 0.0 => self.0.visit_i64(number as i64),
            true => self.0.visit_u64(number as u64),
            false => self.0.visit_f64(number),
        }
    }

    // serde forwards the narrower and the owned variants to these methods.
    pass_value! {
        visit_unit() visit_none() visit_bool(value: bool) visit_i64(value: i64) visit_u64(value: u64)
        visit_str(value: &str) visit_borrowed_str(value: &'de str)
    }

    pass_source! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, T: Deserializer<'de>> Deserializer<'de> for WholeNumbers<T> {
    type Error = T::Error;

    pass_visitor! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_unit() deserialize_option()
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for WholeNumbers<T> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<T::Value, D::Error> {
        self.0.deserialize(WholeNumbers(source))
    }
}

impl<'de, T: SeqAccess<'de>> SeqAccess<'de> for WholeNumbers<T> {
    type Error = T::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, T::Error> {
        self.0.next_element_seed(WholeNumbers(seed))
    }
}

impl<'de, T: MapAccess<'de>> MapAccess<'de> for WholeNumbers<T> {
    type Error = T::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, T::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, T::Error> {
        self.0.next_value_seed(WholeNumbers(seed))
    }
}

impl<'de, T: EnumAccess<'de>> EnumAccess<'de> for WholeNumbers<T> {
    type Error = T::Error;
    type Variant = WholeNumbers<T::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), T::Error> {
        self.0
            .variant_seed(seed)
            .map(|(name, variant)| (name, WholeNumbers(variant)))
    }
}

impl<'de, T: VariantAccess<'de>> VariantAccess<'de> for WholeNumbers<T> {
    type Error = T::Error;

    fn unit_variant(self) -> Result<(), T::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, T::Error> {
        self.0.newtype_variant_seed(WholeNumbers(seed))
    }

    pass_visitor! { tuple_variant(length: usize) struct_variant(fields: &'static [&'static str]) }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::value::RawValue;

    use crate::model::config::Position;
    use crate::server::admin::input::from_json;

    #[derive(Deserialize)]
    struct Input<'a> {
        places: Option<Vec<Position>>,
        #[serde(borrow)]
        body: &'a RawValue,
    }

    #[test]
    fn whole_floats_count_at_any_depth_and_a_body_keeps_its_text() {
        let input: Input =
            from_json(br#"{"places": [{"offset": 5.0}, {"timeMs": 1e3}], "body": [1.0]}"#).unwrap();
        assert_eq!(
            input.places,
            Some(vec![Position::Offset(5), Position::TimeMs(1000)])
        );
        assert_eq!(input.body.get(), "[1.0]");
    }

    #[test]
    fn nothing_is_rounded() {
        for number in ["5.5", "-1.0", "9007199254740993.0"] {
            let error =
                from_json::<Position>(format!(r#"{{"offset": {number}}}"#).as_bytes()).unwrap_err();
            assert!(
                error.to_string().contains("expected a whole number"),
                "{error}"
            );
        }
    }
}
