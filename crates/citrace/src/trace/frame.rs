//! The container: a file header, then checksummed zstd frames.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub const MAGIC: &[u8; 8] = b"CITRACE\0";
pub const VERSION: u32 = 2;
pub const FILE_HEADER_BYTES: u64 = 12;
pub const HEADER_BYTES: usize = 20;

/// No frame is larger than this, packed or not, so a damaged length cannot cause a huge allocation.
pub const MAX_FRAME_BYTES: usize = 256 << 20;

const COMPRESSION_LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Events = 1,
    Requests = 2,
    /// Describes the frame of requests that follows it.
    Index = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    /// Where the header lies in the file.
    pub position: u64,
    pub packed_bytes: u32,
    /// Events or requests.
    pub items: u32,
    checksum: u32,
}

pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Packs each part as a zstd frame of its own, so that each gets entropy tables that fit it.
pub fn pack(kind: Kind, items: u32, parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    let mut frame = vec![0; HEADER_BYTES];
    for part in parts {
        frame.extend(compressor.compress(part)?);
    }
    let (header, packed) = frame.split_at_mut(HEADER_BYTES);
    let fields = [kind as u32, packed.len() as u32, items, crc32fast::hash(packed)].map(u32::to_le_bytes);
    header[..16].copy_from_slice(fields.as_flattened());
    header[16..].copy_from_slice(&crc32fast::hash(fields.as_flattened()).to_le_bytes());
    Ok(frame)
}

impl Header {
    /// None if there is no whole, undamaged header at `position`.
    pub fn read(file: &File, position: u64) -> Option<Header> {
        let mut fields = [[0; 4]; 5];
        file.read_exact_at(fields.as_flattened_mut(), position).ok()?;
        let [kind, packed_bytes, items, checksum, own_checksum] = fields.map(u32::from_le_bytes);
        let kind =
            [Kind::Events, Kind::Requests, Kind::Index].into_iter().find(|&known| known as u32 == kind)?;
        let intact = crc32fast::hash(fields[..4].as_flattened()) == own_checksum
            && packed_bytes as usize <= MAX_FRAME_BYTES;
        intact.then_some(Header { kind, position, packed_bytes, items, checksum })
    }

    pub fn end(&self) -> u64 {
        self.position + HEADER_BYTES as u64 + u64::from(self.packed_bytes)
    }

    /// The parts, joined. None if the frame is damaged.
    pub fn unpack(&self, file: &File) -> Option<Vec<u8>> {
        use io::Read;
        let mut packed = vec![0; self.packed_bytes as usize];
        file.read_exact_at(&mut packed, self.position + HEADER_BYTES as u64).ok()?;
        if crc32fast::hash(&packed) != self.checksum {
            return None;
        }
        let mut unpacked = Vec::new();
        let decoder = zstd::Decoder::with_buffer(&packed[..]).ok()?;
        decoder.take(MAX_FRAME_BYTES as u64 + 1).read_to_end(&mut unpacked).ok()?;
        (unpacked.len() <= MAX_FRAME_BYTES).then_some(unpacked)
    }
}
