//! Parquet: a folder for each table, and in it a file for each recording, so that ranks add to one data set.

use super::column::Column;
use super::column::Kind::{self, Integer, Integers, Text, Texts, Truth};
use super::objects::{self, AccessObject};
use crate::support::output::Staged;
use anyhow::Result;
use citrace::trace::Recording;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::{parser::parse_message_type, types::ColumnPath};
use serde::Serialize;
use serde_json::json;
use std::path::Path;

const ROWS_PER_GROUP: usize = 1 << 17;

/// A table's columns, each by its path in an object of the JSON export. A slash becomes an underscore in its name.
type Columns = &'static [(&'static str, Kind)];

const ACCESSES: Columns = &[
    ("launch", Integer),
    ("kernel", Text),
    ("site", Integer),
    ("file", Text),
    ("line", Integer),
    ("op", Text),
    ("space", Text),
    ("size", Integer),
    ("block", Integer),
    ("warp", Integer),
    ("mask", Integer),
    ("addresses", Integers),
    ("allocation", Integer),
    ("variable", Text),
    ("offset", Integer),
    ("values", Texts),
];
const SITES: Columns = &[
    ("id", Integer),
    ("op", Text),
    ("size", Integer),
    ("reason", Text),
    ("file", Text),
    ("line", Integer),
    ("column", Integer),
    ("text", Text),
    ("approximate", Truth),
];
const LAUNCHES: Columns = &[
    ("id", Integer),
    ("kernel", Text),
    ("symbol", Text),
    ("grid", Integers),
    ("block", Integers),
    ("shared_bytes", Integer),
    ("device", Integer),
    ("stream", Integer),
    ("at/file", Text),
    ("at/line", Integer),
    ("instrumented", Truth),
    ("recorded", Truth),
    ("route", Text),
    ("reason", Text),
];
const ALLOCATIONS: Columns = &[
    ("id", Integer),
    ("kind", Text),
    ("name", Text),
    ("device", Integer),
    ("address", Integer),
    ("size", Integer),
    ("at/file", Text),
    ("at/line", Integer),
    ("before_launch", Integer),
    ("freed_before_launch", Integer),
];
const COPIES: Columns = &[
    ("before_launch", Integer),
    ("direction", Text),
    ("destination", Integer),
    ("source", Integer),
    ("bytes", Integer),
    ("stream", Integer),
    ("at/file", Text),
    ("at/line", Integer),
    ("destination_object/allocation", Integer),
    ("source_object/allocation", Integer),
];
const ORDERINGS: Columns = &[
    ("before_launch", Integer),
    ("before_copy", Integer),
    ("call", Text),
    ("device", Integer),
    ("stream", Integer),
    ("object", Integer),
    ("bytes", Integer),
    ("at/file", Text),
    ("at/line", Integer),
];
const RECORDINGS: Columns = &[
    ("device/name", Text),
    ("device/simulated", Truth),
    ("filters", Texts),
    ("requests", Integer),
    ("complete", Truth),
    ("missing", Texts),
];
/// Every table ends with these.
const ORIGIN: Columns = &[("recording", Text), ("rank", Integer)];

struct Table<'r> {
    recording: &'r Recording,
    writer: SerializedFileWriter<Staged>,
    /// The recording's name and rank come last.
    columns: Vec<Column>,
    rows: usize,
}

impl<'r> Table<'r> {
    fn create(recording: &'r Recording, folder: &Path, columns: Columns) -> Result<Self> {
        let columns =
            Vec::from_iter(columns.iter().chain(ORIGIN).map(|&(path, kind)| Column::new(path, kind)));
        let declarations = String::from_iter(columns.iter().map(Column::declaration));
        let schema = parse_message_type(&format!("message row {{ {declarations} }}"))?;
        // Addresses seldom repeat, and lie close to each other.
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
            let Some(writer) = group.next_column()? else { break };
            column.drain_into(writer)?;
        }
        group.close()?;
        self.rows = 0;
        Ok(())
    }

    /// Accesses are too many to go through JSON values, as the other tables' rows do.
    fn add_access(&mut self, access: &AccessObject) -> Result<()> {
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
        ] = &mut self.columns[..]
        else {
            unreachable!("ACCESSES has these columns")
        };
        launch.integer(Some(access.launch as u64));
        kernel.text(Some(access.kernel));
        site.integer(Some(access.site as u64));
        file.text(Some(access.file));
        line.integer(Some(access.line.into()));
        op.text(Some(access.op.name()));
        space.text(Some(access.space));
        size.integer(Some(access.size.into()));
        block.integer(Some(access.block.into()));
        warp.integer(Some(access.warp.into()));
        mask.integer(Some(access.mask.into()));
        addresses.integer_list(access.addresses);
        allocation.integer(access.allocation.map(|id| id as u64));
        variable.text(access.variable);
        offset.integer(access.offset);
        values.text_list(&access.values);
        self.end_row()
    }

    fn fill(mut self, objects: impl IntoIterator<Item = impl Serialize>) -> Result<Staged> {
        let own = self.columns.len() - ORIGIN.len();
        for object in objects {
            let object = serde_json::to_value(object)?;
            for column in &mut self.columns[..own] {
                column.take_from(&object);
            }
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
    let requests = objects::accesses(recording, |access| accesses.add_access(access))?;
    let gaps = recording.gaps();
    let summary = json!({
        "device": recording.info().device,
        "filters": recording.info().filters,
        "requests": requests,
        "complete": gaps.is_empty(),
        "missing": gaps,
    });
    let files = [
        accesses.finish()?,
        table("sites", SITES)?.fill(objects::sites(recording))?,
        table("launches", LAUNCHES)?.fill(objects::launches(recording))?,
        table("allocations", ALLOCATIONS)?.fill(recording.allocations())?,
        table("copies", COPIES)?.fill(objects::copies(recording))?,
        table("orderings", ORDERINGS)?.fill(recording.orderings())?,
        table("recordings", RECORDINGS)?.fill([summary])?,
    ];
    for file in files {
        file.commit()?;
    }
    Ok(())
}
