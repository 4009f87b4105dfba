pub const LARGEST_GROUP: usize = 31;
pub const DECLARED_ARRAYS: usize = 12;
pub const FOR_CALLEES: u32 = 16;
pub const OF_TOOLKIT: u32 = 32;
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Strength {
    Plain,
    Copied,
    Async,
    Volatile,
    Polled,
    AtomicInBlock,
    AtomicEverywhere,
}
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Synchronisation {
    WarpBarrier,
    CopiesWaitedFor,
    ReleaseInBlock,
    Release,
    AcquireInBlock,
    Acquire,
    Lock,
}
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CheckedSite {
    pub offset: i32,
    pub size: u32,
    pub op: u8,
    pub strength: u8,
    pub alignment: u8,
    pub has_value: u8,
    pub number: u32,
    pub site: u64,
    pub place: u64,
}
impl CheckedSite {
    pub fn words(&self) -> [u64; 4] {
        [
            u64::from(self.offset as u32) | u64::from(self.size) << 32,
            u32::from_le_bytes([self.op, self.strength, self.alignment, self.has_value]).into(),
            self.site,
            self.place,
        ]
    }
}
