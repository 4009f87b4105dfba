//! One column of a Parquet table, gathered until its row group is written.

use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::file::writer::SerializedColumnWriter;
use serde_json::Value;

#[derive(Clone, Copy, Default)]
pub enum Kind {
    #[default]
    Integer,
    Text,
    Truth,
    Integers,
    Texts,
}

#[derive(Default)]
pub struct Column {
    kind: Kind,
    /// Where an object of the JSON export has its value. A slash leads into an object.
    path: &'static str,
    // Only the one for its kind is used. A null takes no room there.
    integers: Vec<i64>,
    texts: Vec<ByteArray>,
    truths: Vec<bool>,
    /// 1 for each value, and 0 for a null or an empty list.
    definitions: Vec<i16>,
    /// For lists: 0 where a row starts, and 1 where its list goes on.
    repetitions: Vec<i16>,
}

impl Column {
    pub fn new(path: &'static str, kind: Kind) -> Column {
        Column { kind, path, ..Column::default() }
    }

    /// Writes the rows so far, and forgets them.
    pub fn drain_into(&mut self, mut writer: SerializedColumnWriter) -> parquet::errors::Result<()> {
        let definitions = Some(&self.definitions[..]);
        let repetitions = matches!(self.kind, Kind::Integers | Kind::Texts).then_some(&self.repetitions[..]);
        match self.kind {
            Kind::Text | Kind::Texts => {
                writer.typed::<ByteArrayType>().write_batch(&self.texts, definitions, repetitions)?
            }
            Kind::Truth => writer.typed::<BoolType>().write_batch(&self.truths, definitions, repetitions)?,
            Kind::Integer | Kind::Integers => {
                writer.typed::<Int64Type>().write_batch(&self.integers, definitions, repetitions)?
            }
        };
        *self = Column::new(self.path, self.kind);
        writer.close()
    }

    pub fn integer(&mut self, value: Option<u64>) {
        self.definitions.push(value.is_some().into());
        // Spark has no unsigned integers. Only a wild address is large enough to turn negative.
        self.integers.extend(value.map(|value| value as i64));
    }

    pub fn text(&mut self, value: Option<&str>) {
        self.definitions.push(value.is_some().into());
        let Some(value) = value else { return };
        // Rows mostly repeat the text before, and a clone shares its bytes.
        let text = match self.texts.last() {
            Some(last) if last.data() == value.as_bytes() => last.clone(),
            _ => ByteArray::from(value),
        };
        self.texts.push(text);
    }

    fn list(&mut self, length: usize) {
        self.definitions.extend(std::iter::repeat_n(i16::from(length > 0), length.max(1)));
        self.repetitions.extend((0..length.max(1)).map(|index| i16::from(index > 0)));
    }

    pub fn integer_list(&mut self, values: &[u64]) {
        self.list(values.len());
        self.integers.extend(values.iter().map(|&value| value as i64));
    }

    pub fn text_list(&mut self, values: &[String]) {
        self.list(values.len());
        self.texts.extend(values.iter().map(|value| ByteArray::from(&value[..])));
    }

    pub fn take_from(&mut self, object: &Value) {
        let value = object.pointer(&format!("/{}", self.path)).unwrap_or(&Value::Null);
        match self.kind {
            Kind::Text => self.text(value.as_str()),
            Kind::Integers => {
                self.integer_list(&serde_json::from_value::<Vec<_>>(value.clone()).unwrap_or_default())
            }
            Kind::Texts => {
                self.text_list(&serde_json::from_value::<Vec<_>>(value.clone()).unwrap_or_default())
            }
            Kind::Truth => {
                self.definitions.push(1);
                self.truths.push(value == true);
            }
            Kind::Integer => self.integer(value.as_u64()),
        }
    }

    pub fn declaration(&self) -> String {
        let name = self.path.replace('/', "_");
        let list = |element| {
            format!("required group {name} (LIST) {{ repeated group list {{ required {element}; }} }}")
        };
        match self.kind {
            Kind::Text => format!("optional binary {name} (STRING);"),
            Kind::Truth => format!("optional boolean {name};"),
            Kind::Integers => list("int64 element"),
            Kind::Texts => list("binary element (STRING)"),
            Kind::Integer => format!("optional int64 {name};"),
        }
    }
}
