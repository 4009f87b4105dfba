//! The layouts of `hooks/common/channel.h` and `runtime/shim/protocol.h`, as the collector reads them.

use citrace::model::{AllocationKind, Direction, ID_BITS};

pub const SOCKET_VARIABLE: &str = "CUDAINSTR_COLLECTOR";

crate::abi::sources::shared_constants! {
    "runtime/shim/protocol.h";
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
    FORM_TAKEN: u64 = 7, "kTaken";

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
    FATAL: u32 = 12, "kFatal";
    DEBUGGER: u32 = 13, "kDebugger";
    COUNTS: u32 = 14, "kCounts";
    NOTE: u32 = 15, "kNote";
    HOST_FINDING: u32 = 16, "kHostFinding";
    FINDING_COUNT: u32 = 17, "kFindingCount";
    FAILURE: u32 = 18, "kFailure";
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

#[cfg(test)]
mod tests {
    use citrace::model::{ID_BITS, Space};

    #[test]
    fn the_enumerations_agree() {
        let spaces = ["kGlobal", "kShared", "kLocal", "kConstant", "kTexture"]
            .into_iter()
            .zip(Space::ALL.map(|space| space as u64));
        let kinds =
            ["kDevice", "kManaged", "kPinned", "kRegistered", "kPitched", "kStreamOrdered", "kSymbol"]
                .into_iter()
                .zip(0..);
        crate::abi::sources::assert_agree(
            "runtime/shim/protocol.h",
            spaces.chain(kinds).chain([("kIdBits", ID_BITS.into()), ("kFill", 5)]),
        );
    }
}
