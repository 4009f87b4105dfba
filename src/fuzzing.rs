//! Feeds damaged input to the readers, for the property tests and for the fuzzers in `fuzz/`.
//!
//! Checksums would turn away nearly all random damage, so frames are edited unpacked and then packed again.

use crate::instrument::Options;
use crate::instrument::ptx::{InlineHooks, instrument};
use crate::report::{Report, export, findings, html, text};
use crate::toolchain::Architecture;
use citrace::model::{Checks, Mode, Space};
use citrace::query::{self, Viewpoint, usage};
use citrace::trace::Recording;
use citrace::trace::frame::{self, Header};
use std::io::{Write, sink};
use std::sync::LazyLock;

const KEPT: [&[u8]; 3] = [
    include_bytes!("../testdata/recordings/pipeline-v2.citrace"),
    include_bytes!("../testdata/recordings/profile-v2.citrace"),
    include_bytes!("../testdata/recordings/check-v2.citrace"),
];
const EDIT_BYTES: usize = 6;

type Frames = Vec<(Header, Vec<u8>)>;

fn file_of(contents: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    file
}

fn frames_of(recording: &[u8]) -> Frames {
    let file = file_of(recording).into_file();
    let mut frames = Vec::new();
    let mut position = frame::FILE_HEADER_BYTES;
    while let Some(header) = Header::read(&file, position) {
        frames.push((header, header.unpack(&file).unwrap()));
        position = header.end();
    }
    frames
}

/// Changes a byte, drops some, inserts a long LEB128 number, or puts a number near a power of two into JSON.
/// The edit's first byte picked the frame.
fn edit(contents: &mut Vec<u8>, [_, how, low, high, first, second]: [u8; EDIT_BYTES]) {
    static NUMBER: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new("[:,\\[][0-9]+").unwrap());
    let choice = usize::from(u16::from_le_bytes([low, high]));
    let at = (choice * contents.len()) >> 16;
    let (range, replacement) = match how % 8 {
        0 => (at..contents.len().min(at + 1), vec![first]),
        1 => (at..contents.len().min(at + usize::from(first % 16)), Vec::new()),
        2 => (at..at, [vec![0xff; usize::from(first % 10)], vec![second]].concat()),
        _ => {
            let numbers =
                Vec::from_iter(NUMBER.find_iter(contents).map(|found| found.start() + 1..found.end()));
            let Some(number) = numbers.get(choice % numbers.len().max(1)) else { return };
            let value = (u64::MAX >> (first % 64)).wrapping_sub(u64::from(second % 4));
            (number.clone(), value.to_string().into_bytes())
        }
    };
    contents.splice(range, replacement);
}

/// Does all that commands do with a file, and returns whether it was taken as whole.
fn use_fully(contents: &[u8]) -> bool {
    let Ok(recordings) = Recording::open_any(file_of(contents).path()) else { return false };
    let report = Report::of(&recordings);
    text::write(&report, text::Extent::WHOLE, &mut sink()).unwrap();
    html::write(&recordings, &report, &mut sink()).unwrap();
    serde_json::to_writer(sink(), &(&report, findings::sarif::of(&report))).unwrap();
    export::perfetto::write(&recordings, &mut sink()).unwrap();
    for recording in &recordings {
        export::json::write(recording, false, false, &mut sink()).unwrap();
        let view = Viewpoint {
            recording,
            launch: recording.launch(1),
            block: Some(0),
            thread: Some(1),
            space: Space::Global,
        };
        let address = recording.allocation(1).map_or(0, |allocation| allocation.address);
        _ = query::last_write(&view, address..address.saturating_add(4)).map(|answer| answer.to_string());
        _ = query::history(&view, 10).map(|answer| answer.to_string());
        _ = query::whereabouts(&view, address).to_string();
        _ = usage::Footprints::of(&[usage::Usage::of(recording)]).to_string();
    }
    report.complete
}

/// The first byte picks a kept recording, or the export of one, and the rest are edits to it.
pub fn read_recording(input: &[u8]) -> bool {
    static FRAMES: LazyLock<[Frames; 3]> = LazyLock::new(|| KEPT.map(frames_of));
    static EXPORT: LazyLock<Vec<u8>> = LazyLock::new(small_export);
    let Some((&which, edits)) = input.split_first() else { return false };
    let (edits, _) = edits.as_chunks::<EDIT_BYTES>();
    let Some(mut frames) = FRAMES.get(usize::from(which) % (KEPT.len() + 1)).cloned() else {
        let mut lines = EXPORT.clone();
        for &change in edits {
            edit(&mut lines, change);
        }
        return use_fully(&lines);
    };
    for &change in edits {
        let chosen = usize::from(change[0]) % frames.len();
        let (_, contents) = &mut frames[chosen];
        edit(contents, change);
    }
    let mut file = frame::file_header();
    for (header, contents) in &frames {
        file.extend(frame::pack(header.kind, header.items, &[contents]).unwrap());
    }
    use_fully(&file)
}

/// Two threads' accesses, so that edits often land in the other objects.
fn small_export() -> Vec<u8> {
    let mut recording = Recording::open(file_of(KEPT[0]).path()).unwrap();
    let filter = citrace::trace::Filter { blocks: Some(0..=0), threads: Some(0..=1), ..Default::default() };
    recording.restrict(filter, &[]);
    let mut lines = Vec::new();
    export::json::write(&recording, false, false, &mut lines).unwrap();
    lines
}

pub fn read_ptx(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    _ = crate::ptx::parse_statements(&text);
    for variable in crate::ptx::parse_module(&text).iter().flat_map(|module| &module.variables) {
        variable.bytes();
    }
}

/// Takes the bytes as an image that a program loads, as far as that needs no tool. Returns whether it had PTX.
pub fn read_image(input: &[u8]) -> bool {
    _ = crate::image::fatbin::cubins_in(input);
    crate::load::ptx_for(input, Architecture::plain(90)).is_ok()
}

/// The first byte picks the mode, and the rest is PTX. Returns whether it was spliced.
pub fn splice_ptx(input: &[u8]) -> bool {
    let Some((&which, text)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(text);
    let Ok(module) = crate::ptx::parse_module(&text) else { return false };
    let hooks = InlineHooks::read(".version 9.0\n.target sm_90\n.address_size 64\n").unwrap();
    let mode = [Mode::Trace, Mode::Profile, Mode::Check][usize::from(which) % 3];
    let options =
        Options { mode, checks: Checks::ON_DEVICE, values: true, optimised: true, ..Options::default() };
    instrument(&text, &module, &hooks, &options).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn without_an_edit_each_is_whole() {
        assert_eq!([0, 1, 2, 3].map(|which| read_recording(&[which])), [true; 4]);
    }

    /// Numbers near the largest, as a stream and as an address.
    #[test]
    fn huge_numbers_do_not_overflow() {
        let inputs: [&[u8]; 2] = [b"\x5b\x74\x6c\x75\x01\x00\x00", b"\x3d\x32\xe3\x5b\x29\x00\x67"];
        assert_eq!(inputs.map(read_recording), [true, true]);
    }

    const PTX: &[u8] = b".version 9.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 p) {\n\
        .reg .b64 %rd1; ld.param.u64 %rd1, [p]; st.global.u64 [%rd1], %rd1; ret; }";

    #[test]
    fn a_damaged_image_gives_ptx_or_an_error() {
        let whole = crate::image::fatbin::tests::packed(&[(2, b"\x7fELF"), (1, PTX)]);
        assert!(read_image(&whole) && splice_ptx(&[b"\x02", PTX].concat()));
        let mut random = fastrand::Rng::with_seed(1);
        let mut read = 0;
        for _ in 0..5000 {
            let mut image = whole.clone();
            for _ in 0..random.usize(1..4) {
                image[random.usize(..whole.len())] = random.u8(..);
            }
            read += usize::from(read_image(&image));
            splice_ptx(&image[whole.len() - PTX.len() - 1..]);
        }
        assert!((100..4900).contains(&read), "{read}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, ..crate::seeded_cases() })]

        #[test]
        fn edited_contents_are_read_quickly(input in proptest::collection::vec(any::<u8>(), 7..40)) {
            let started = std::time::Instant::now();
            read_recording(&input);
            read_ptx(&input);
            prop_assert!(started.elapsed().as_secs() < 10);
        }

        #[test]
        fn a_cut_or_flipped_file_is_never_whole(which in 0..KEPT.len(), at: prop::sample::Index, bit in 0..8) {
            let (mut file, at) = (KEPT[which].to_vec(), at.index(KEPT[which].len()));
            prop_assert!(!use_fully(&file[..at]));
            file[at] ^= 1u8 << bit;
            // Without its index a frame is read all the same, and the version's lower values are those of older files.
            let is_hit = |header: &Header| (header.position..header.end()).contains(&(at as u64));
            let frames = frames_of(KEPT[which]);
            let is_spared = frames.iter().any(|(header, _)| header.kind == frame::Kind::Index && is_hit(header));
            prop_assert!(is_spared || at == frame::MAGIC.len() || !use_fully(&file));
        }
    }
}
