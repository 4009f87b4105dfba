//! Reads an export back, in whatever shape `jq` or an editor has left it: one document, a list, or objects in a row.

mod objects;

use super::{Error, Recording};
use objects::Imports;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use std::io::BufRead;

/// A document's lists, and the type of what each holds.
const LISTS: [(&str, &str); 7] = [
    ("sites", "site"),
    ("launches", "launch"),
    ("allocations", "allocation"),
    ("copies", "copy"),
    ("orderings", "ordering"),
    ("graphs", "graph"),
    ("accesses", "access"),
];

/// Hands each object on as it is read, so that no list is ever held whole.
struct Streaming<'i> {
    imports: &'i mut Imports,
    r#type: Option<&'static str>,
}

impl<'de> DeserializeSeed<'de> for Streaming<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Streaming<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object or a list")
    }

    /// A report has a count where an export has its list of launches.
    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        Err(E::custom(if self.r#type.is_some() {
            "it looks like a report, which only `diff` reads,"
        } else {
            "it has a bare number"
        }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Streaming { imports: self.imports, r#type: self.r#type })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut fields = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            match LISTS.iter().find(|(list, _)| *list == name) {
                Some(&(_, r#type)) => {
                    map.next_value_seed(Streaming { imports: self.imports, r#type: Some(r#type) })?
                }
                None => {
                    let value = tidy(map.next_value()?);
                    if !value.is_null() {
                        fields.insert(name, value);
                    }
                }
            }
        }
        self.imports.add(self.r#type, Value::Object(fields)).map_err(de::Error::custom)
    }
}

/// A data frame turns integers into floats where a column has holes.
fn tidy(value: Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(float) if float >= 0.0 => (float as u64).into(),
            _ => Value::Null,
        },
        Value::Array(items) => items.into_iter().map(tidy).collect(),
        other => other,
    }
}

/// One recording for each that the export was made from.
pub fn import(text: impl BufRead, name: &str) -> Result<Vec<Recording>, Error> {
    let mut imports = Imports::default();
    let mut json = serde_json::Deserializer::from_reader(text);
    let mut damage = None;
    // `end` fails while there is more to read.
    while damage.is_none() && json.end().is_err() {
        damage = Streaming { imports: &mut imports, r#type: None }.deserialize(&mut json).err();
    }
    let recordings = imports.finish(name)?;
    if recordings.is_empty() {
        return Err(match damage {
            Some(error) if error.is_data() => Error::NotAnExport(name.into(), error.to_string()),
            Some(error) => Error::NotAnExport(name.into(), format!("its JSON is malformed: {error}")),
            None => Error::NotARecording(name.into()),
        });
    }
    if let Some(error) = damage {
        for recording in &recordings {
            recording.add_gap(format!("the JSON is damaged or cut short, and the rest is not read: {error}"));
        }
    }
    Ok(recordings)
}
