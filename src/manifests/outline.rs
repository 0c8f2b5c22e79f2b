//! A document whose list items stay as text until their turn.
//!
//! A parse tree takes some twenty times the size of its text, and the heap keeps its high-water
//! mark, so a `List` of ten thousand objects is never a tree all at once.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub enum Outline {
    Empty,
    Scalar,
    /// Its fields apart from `items`, and those as JSON.
    Object(Map<String, Value>, Vec<String>),
    Array(Vec<String>),
}

impl Outline {
    /// Hands over the document; a list, as one list of one for each item.
    pub fn unfold(self, mut each: impl FnMut(Value)) -> Result<(), String> {
        let (mut head, items) = match self {
            Self::Empty => return Ok(()),
            Self::Scalar => return Err("expected a Kubernetes object, found plain text: a colon and an ordinary space must follow a field's name".into()),
            Self::Object(fields, items) => (Some(Value::Object(fields)), items),
            Self::Array(items) => (None, items),
        };
        let is_list = |head: &Value| head["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        if let Some(object) = head.take_if(|head| !is_list(head)) {
            each(object);
            return Ok(());
        }
        for item in items {
            let one = Value::Array(vec![serde_json::from_str(&item).map_err(|error| error.to_string())?]);
            each(match head.clone() {
                Some(mut list) => {
                    list["items"] = one;
                    list
                }
                None => one,
            });
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let (mut fields, mut items) = (Map::new(), Vec::new());
        while let Some(name) = map.next_key::<String>()? {
            if name != "items" {
                fields.insert(name, map.next_value()?);
            } else if let Outline::Array(found) = map.next_value()? {
                items = found;
            }
        }
        Ok(Outline::Object(fields, items))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Outline, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element::<Value>()? {
            items.push(item.to_string());
        }
        Ok(Outline::Array(items))
    }

    fn visit_unit<E: Error>(self) -> Result<Outline, E> {
        Ok(Outline::Empty)
    }

    fn visit_none<E: Error>(self) -> Result<Outline, E> {
        Ok(Outline::Empty)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Outline, E> {
        Ok(Outline::Scalar)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Outline, E> {
        Ok(Outline::Scalar)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Outline, E> {
        Ok(Outline::Scalar)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Outline, E> {
        Ok(Outline::Scalar)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Outline, E> {
        Ok(Outline::Scalar)
    }
}
