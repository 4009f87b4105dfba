//! Parquet: a folder for each table, and in it a file for each recording, so that ranks add to one data set.

use super::objects;
use crate::support::output::Staged;
use anyhow::Result;
use citrace::trace::Recording;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::{parser::parse_message_type, types::ColumnPath};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::Path;

const ROWS_PER_GROUP: usize = 1 << 17;

// A table's columns. `$` marks text, `?` a truth value, `[` a list of integers, and `{` one of texts; the rest are
// integers. A slash leads into an object of the JSON export, and becomes an underscore.
const ACCESSES: &str = "launch $kernel site $file line $op $space size block warp mask [addresses allocation $variable offset {values";
const SITES: &str = "id $op size $reason $file line column $text ?approximate";
const LAUNCHES: &str =
    "id $kernel $symbol [grid [block shared_bytes device stream $at/file at/line ?instrumented ?recorded";
const ALLOCATIONS: &str =
    "id $kind $name device address size $at/file at/line before_launch freed_before_launch";
const COPIES: &str = "before_launch $direction destination source bytes stream $at/file at/line destination_object/allocation source_object/allocation";
const RECORDINGS: &str = "$device/name ?device/simulated {filters requests ?complete {missing";

#[derive(Default)]
struct Column {
    kind: char,
    path: String,
    integers: Vec<i64>,
    texts: Vec<ByteArray>,
    truths: Vec<bool>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Column {
    fn integer(&mut self, value: Option<u64>) {
        self.definitions.push(value.is_some().into());
        // Spark has no unsigned integers. Only a wild address is large enough to turn negative.
        self.integers.extend(value.map(|value| value as i64));
    }

    fn text(&mut self, value: Option<&str>) {
        self.definitions.push(value.is_some().into());
        let repeated =
            self.texts.last().filter(|last| Some(last.data()) == value.map(str::as_bytes)).cloned();
        self.texts.extend(repeated.or_else(|| value.map(ByteArray::from)));
    }

    fn list(&mut self, length: usize) {
        self.definitions.extend(std::iter::repeat_n(i16::from(length > 0), length.max(1)));
        self.repetitions.extend((0..length.max(1)).map(|index| i16::from(index > 0)));
    }

    fn integer_list(&mut self, values: &[u64]) {
        self.list(values.len());
        self.integers.extend(values.iter().map(|&value| value as i64));
    }

    fn text_list(&mut self, values: &[String]) {
        self.list(values.len());
        self.texts.extend(values.iter().map(|value| ByteArray::from(&value[..])));
    }

    fn take_from(&mut self, object: &Value) {
        let value = object.pointer(&format!("/{}", self.path)).unwrap_or(&Value::Null);
        match self.kind {
            '$' => self.text(value.as_str()),
            '[' => self.integer_list(&serde_json::from_value::<Vec<_>>(value.clone()).unwrap_or_default()),
            '{' => self.text_list(&serde_json::from_value::<Vec<_>>(value.clone()).unwrap_or_default()),
            '?' => {
                self.definitions.push(1);
                self.truths.push(value == true);
            }
            _ => self.integer(value.as_u64()),
        }
    }

    fn declaration(&self) -> String {
        let name = self.path.replace('/', "_");
        let list = |element| {
            format!("required group {name} (LIST) {{ repeated group list {{ required {element}; }} }}")
        };
        match self.kind {
            '$' => format!("optional binary {name} (STRING);"),
            '?' => format!("optional boolean {name};"),
            '[' => list("int64 element"),
            '{' => list("binary element (STRING)"),
            _ => format!("optional int64 {name};"),
        }
    }
}

struct Table<'r> {
    recording: &'r Recording,
    writer: SerializedFileWriter<Staged>,
    /// The recording's name and rank come last.
    columns: Vec<Column>,
    rows: usize,
}

impl<'r> Table<'r> {
    fn create(recording: &'r Recording, folder: &Path, columns: &str) -> Result<Self> {
        let column = |word: &str| Column {
            kind: word.chars().next().unwrap_or_default(),
            path: word.trim_start_matches(['$', '?', '[', '{']).into(),
            ..Column::default()
        };
        let columns = Vec::from_iter(columns.split(' ').chain(["$recording", "rank"]).map(column));
        let schema = parse_message_type(&format!(
            "message row {{ {} }}",
            String::from_iter(columns.iter().map(Column::declaration))
        ))?;
        let addresses = ColumnPath::new(["addresses", "list", "element"].map(String::from).into());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_column_dictionary_enabled(addresses.clone(), false)
            .set_column_encoding(addresses, Encoding::DELTA_BINARY_PACKED);
        fs_err::create_dir_all(folder)?;
        // Spark passes over files whose names start with a dot or an underscore.
        let stem =
            recording.name().replace(|letter: char| !letter.is_alphanumeric() && !".-".contains(letter), "-");
        let file = Staged::new(&folder.join(format!("part-{stem}.parquet")))?;
        Ok(Table {
            recording,
            writer: SerializedFileWriter::new(file, schema.into(), properties.build().into())?,
            columns,
            rows: 0,
        })
    }

    fn end_row(&mut self) -> Result<()> {
        if let [.., name, rank] = &mut self.columns[..] {
            name.text(Some(self.recording.name()));
            rank.integer(self.recording.info().rank);
        }
        self.rows += 1;
        if self.rows == ROWS_PER_GROUP { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let Some(mut writer) = group.next_column()? else { break };
            let (definitions, repetitions) = (
                Some(&column.definitions[..]),
                "[{".contains(column.kind).then_some(&column.repetitions[..]),
            );
            match column.kind {
                '$' | '{' => {
                    writer.typed::<ByteArrayType>().write_batch(&column.texts, definitions, repetitions)
                }
                '?' => writer.typed::<BoolType>().write_batch(&column.truths, definitions, repetitions),
                _ => writer.typed::<Int64Type>().write_batch(&column.integers, definitions, repetitions),
            }?;
            writer.close()?;
            *column =
                Column { kind: column.kind, path: std::mem::take(&mut column.path), ..Column::default() };
        }
        group.close()?;
        Ok(self.rows = 0)
    }

    fn fill(mut self, objects: impl IntoIterator<Item = impl Serialize>) -> Result<Staged> {
        for object in objects {
            let (object, own) = (serde_json::to_value(object)?, self.columns.len() - 2);
            self.columns[..own].iter_mut().for_each(|column| column.take_from(&object));
            self.end_row()?;
        }
        self.finish()
    }

    fn finish(mut self) -> Result<Staged> {
        if self.rows > 0 {
            self.flush()?;
        }
        Ok(self.writer.into_inner()?)
    }
}

/// No file is replaced until all are written.
pub fn write(recording: &Recording, folder: &Path) -> Result<()> {
    let table = |name: &str, columns| Table::create(recording, &folder.join(name), columns);
    let mut accesses = table("accesses", ACCESSES)?;
    let requests = objects::accesses(recording, |access| {
        let [
            launch,
            kernel,
            site,
            file,
            line,
            op,
            space,
            size,
            block,
            warp,
            mask,
            addresses,
            allocation,
            variable,
            offset,
            values,
            ..,
        ] = &mut accesses.columns[..]
        else {
            unreachable!("ACCESSES has these columns")
        };
        let narrow = [
            (line, access.line),
            (size, access.size),
            (block, access.block),
            (warp, access.warp),
            (mask, access.mask),
        ];
        narrow.into_iter().for_each(|(column, value)| column.integer(Some(value.into())));
        let ids = [(launch, Some(access.launch)), (site, Some(access.site)), (allocation, access.allocation)];
        ids.into_iter().for_each(|(column, id)| column.integer(id.map(|id| id as u64)));
        let texts =
            [(kernel, access.kernel), (file, access.file), (op, access.op.name()), (space, access.space)];
        texts.into_iter().for_each(|(column, text)| column.text(Some(text)));
        addresses.integer_list(access.addresses);
        variable.text(access.variable);
        offset.integer(access.offset);
        values.text_list(&access.values);
        accesses.end_row()
    })?;
    let (info, gaps) = (recording.info(), recording.gaps());
    let summary = json!({"device": info.device, "filters": info.filters, "requests": requests, "complete": gaps.is_empty(), "missing": gaps});
    let files = [
        accesses.finish()?,
        table("sites", SITES)?.fill(objects::sites(recording))?,
        table("launches", LAUNCHES)?.fill(objects::launches(recording))?,
        table("allocations", ALLOCATIONS)?.fill(recording.allocations())?,
        table("copies", COPIES)?.fill(objects::copies(recording))?,
        table("recordings", RECORDINGS)?.fill([summary])?,
    ];
    for file in files {
        file.commit()?;
    }
    Ok(())
}
