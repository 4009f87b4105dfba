//! The PTX that a cubin keeps when it has line info, and where its lines were written.
//!
//! That text has lost its `.loc` lines. One table gives each address its line of the PTX and another its place in the
//! source, so the two are joined by address.

use super::lines::{ADDRESS_BYTES, path_of};
use super::{Reader, parse, relocated};
use anyhow::Result;
use gimli::{DebugLine, DebugLineOffset, DwLne, LineInstruction, LineRow, Reader as _};
use object::{Object, ObjectSection};
use std::collections::BTreeMap;

const TEXT_SECTION: &str = ".nv_debug_ptx_txt";
const PTX_LINES_SECTION: &str = ".nv_debug_line_sass";
/// NVIDIA's. Its operands are the caller's row, counted from 1 in the sequence, and the offset of the function's name.
const INLINED_CALL: DwLne = DwLne(0x90);

pub struct KeptPtx {
    pub text: String,
    pub places: Vec<Place>,
    /// By line of the text: the index of its place. A line that ptxas made no code for has none.
    pub place_of_line: BTreeMap<u64, usize>,
}

pub struct Place {
    address: u64,
    pub file: String,
    pub line: u64,
    pub column: u64,
    /// In inlined code: the function's symbol, and the index of the place that calls it, which is an earlier one.
    pub inlined: Option<(String, usize)>,
}

/// None if it keeps none, or several, as a cubin does that was linked from several files.
pub fn kept_ptx(cubin: &[u8]) -> Result<Option<KeptPtx>> {
    let file = parse(cubin)?;
    let Some(section) = file.section_by_name(TEXT_SECTION) else { return Ok(None) };
    let text = String::from_utf8_lossy(section.data()?).replace('\0', "\n");
    let names = relocated(&file, ".debug_str")?;
    let places = rows_of(&relocated(&file, ".debug_line")?, &names)?;
    // The last row at an address is the innermost.
    let innermost: BTreeMap<u64, usize> = places.iter().map(|place| place.address).zip(0..).collect();
    let mut place_of_line = BTreeMap::new();
    for row in rows_of(&relocated(&file, PTX_LINES_SECTION)?, &[])? {
        let function_start = row.address >> 32 << 32;
        if let Some((_, &place)) = innermost.range(function_start..=row.address).next_back() {
            place_of_line.entry(row.line).or_insert(place);
        }
    }
    Ok(Some(KeptPtx { text, places, place_of_line }))
}

fn rows_of(section: &[u8], names: &[u8]) -> gimli::Result<Vec<Place>> {
    let tables = DebugLine::new(section, gimli::LittleEndian);
    let mut places = Vec::new();
    let mut position = 0;
    while position < section.len() {
        let mut program = tables.program(DebugLineOffset(position), ADDRESS_BYTES, None, None)?;
        let header = program.header().clone();
        position += header.unit_length() + usize::from(header.format().initial_length_size());
        let (mut row, mut instructions) = (LineRow::new(&header), header.instructions());
        let (mut sequence_start, mut inlined) = (places.len(), None);
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                let (caller, name) = (operands.read_uleb128()? as usize, operands.read_uleb128()? as usize);
                let is_inlined = (1..=places.len() - sequence_start).contains(&caller);
                inlined = is_inlined.then(|| (name_at(names, name), sequence_start + caller - 1));
            }
            if !row.execute(instruction, &mut program)? {
                continue;
            }
            if row.end_sequence() {
                (sequence_start, inlined) = (places.len(), None);
            } else {
                places.push(Place {
                    address: row.address(),
                    file: row.file(&header).map(|file| path_of(file, &header)).unwrap_or_default(),
                    line: row.line().map_or(0, u64::from),
                    column: if let gimli::ColumnType::Column(column) = row.column() {
                        column.into()
                    } else {
                        0
                    },
                    inlined: inlined.clone(),
                });
            }
            row.reset(&header);
        }
    }
    Ok(places)
}

fn name_at(names: &[u8], offset: usize) -> String {
    let mut rest = Reader::new(names.get(offset..).unwrap_or_default(), gimli::LittleEndian);
    rest.read_null_terminated_slice().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
