//! The layouts of `hooks/channel.h` and `hooks/host/protocol.h`, as the collector reads them.

use crate::model::{AllocationKind, Direction, ID_BITS};
use std::io::{self, Read};

pub const SOCKET_VARIABLE: &str = "CUDAINSTR_COLLECTOR";

/// Declares constants, and lists them with the C++ expressions that must equal them.
macro_rules! shared_constants {
    ($($name:ident: $ty:ty = $value:expr, $cxx:literal;)*) => {
        $(pub const $name: $ty = $value;)*
        #[cfg(test)]
        const SHARED: &[(&str, u64)] = &[$(($cxx, $name as u64)),*];
    };
}

shared_constants! {
    SLOT_BYTES: usize = 32, "sizeof(Slot)";
    RINGS_OFFSET: usize = 32768, "kRingsOffset";
    MAX_RINGS: usize = 256, "kMaxRings";
    STOPPED_OFFSET: usize = 0, "__builtin_offsetof(Control, stopped)";
    TAILS_OFFSET: usize = 64, "__builtin_offsetof(Control, tails)";
    TAIL_BYTES: usize = 64, "sizeof(Control::Tail)";

    SPACE_SHIFT: u32 = ID_BITS, "kSpaceShift";
    FORM_SHIFT: u32 = 47, "kFormShift";
    LANE_STRIDE_SHIFT: u32 = 50, "kLaneStrideShift";
    LANE_STRIDE_BITS: u32 = 13, "kLaneStrideBits";
    BASE_BITS: u32 = 54, "kBaseBits";
    WARP_SHIFT: u32 = 54, "kWarpShift";
    WIDTH_SHIFT: u32 = 59, "kWidthShift";
    MARK: u64 = 1 << 63, "kMark";
    OFFSET_BIAS: u64 = 1 << 30, "kOffsetBias";
    ADDRESS_PRESENT: u64 = 1 << 62, "kAddressPresent";

    FORM_STRIDE: u64 = 1, "kStride";
    FORM_ROWS: u64 = 2, "kRows";
    FORM_OFFSETS: u64 = 3, "kOffsets";
    FORM_ADDRESSES: u64 = 4, "kAddresses";
    FORM_GRID_START: u64 = 5, "kGridStart";
    FORM_VARIABLE: u64 = 6, "kVariable";

    HELLO: u32 = 1, "kHello";
    IMAGE: u32 = 2, "kImage";
    MODULE: u32 = 3, "kModule";
    OPEN: u32 = 4, "kOpen";
    CLOSE: u32 = 5, "kClose";
    LAUNCH: u32 = 6, "kLaunch";
    ALLOCATION: u32 = 7, "kAllocation";
    FREE: u32 = 8, "kFree";
    COPY: u32 = 9, "kCopy";
    GAP: u32 = 10, "kGap";
    GOODBYE: u32 = 11, "kGoodbye";
}

/// In the order of their numbers on the wire.
pub const ALLOCATION_KINDS: [AllocationKind; 7] = {
    use AllocationKind::*;
    [Device, Managed, Pinned, Registered, Pitched, StreamOrdered, Variable]
};

pub const DIRECTIONS: [Direction; 6] = {
    use Direction::*;
    [HostToHost, HostToDevice, DeviceToHost, DeviceToDevice, Inferred, Fill]
};

const MAX_MESSAGE_FIELD: u32 = 16 << 20;

pub struct Message {
    pub kind: u32,
    pub values: Vec<u64>,
    /// Return addresses, innermost first.
    pub frames: Vec<u64>,
    pub text: Vec<u8>,
}

impl Message {
    pub fn read(from: &mut impl Read) -> io::Result<Message> {
        let mut header = [[0; 4]; 4];
        from.read_exact(header.as_flattened_mut())?;
        let [kind, values, frames, text] = header.map(u32::from_ne_bytes);
        if values.max(frames).max(text) > MAX_MESSAGE_FIELD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = |count: u32| {
            let mut bytes = vec![0; count as usize];
            from.read_exact(&mut bytes).map(|()| bytes)
        };
        Ok(Message {
            kind,
            values: words(&bytes(values * 8)?),
            frames: words(&bytes(frames * 8)?),
            text: bytes(text)?,
        })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).into_owned()
    }
}

pub fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

pub fn reply(words: &[u64]) -> Vec<u8> {
    std::iter::once(words.len() as u64).chain(words.iter().copied()).flat_map(u64::to_ne_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Space;

    #[test]
    fn the_headers_agree() {
        let spaces = ["kGlobal", "kShared", "kLocal", "kConstant", "kTexture"]
            .into_iter()
            .zip(Space::ALL.map(|space| space as u64));
        let kinds =
            ["kDevice", "kManaged", "kPinned", "kRegistered", "kPitched", "kStreamOrdered", "kSymbol"]
                .into_iter()
                .zip(0..);
        let assertions: String = SHARED
            .iter()
            .copied()
            .chain(spaces)
            .chain(kinds)
            .chain([("kIdBits", ID_BITS.into()), ("kFill", 5)])
            .map(|(expression, value)| format!("static_assert({expression} == {value}ull);\n"))
            .collect();
        let directory = tempfile::tempdir().unwrap();
        crate::toolchain::hook_sources::unpack(directory.path()).unwrap();
        let source = directory.path().join("agree.cpp");
        std::fs::write(
            &source,
            format!("#include \"host/protocol.h\"\nusing namespace cudainstr;\n{assertions}"),
        )
        .unwrap();
        let clang = crate::toolchain::Clang::find().unwrap();
        assert!(clang.command().arg("-fsyntax-only").arg(&source).status().unwrap().success());
    }
}
