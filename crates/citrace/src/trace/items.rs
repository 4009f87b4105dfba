//! What a [`Recording`](super::Recording) hands out.

use super::{Launch, SiteInfo};
use crate::model::{AllocationKind, HostLine, Ordering, Request, Space, Transfer};
use serde::{Deserialize, Serialize};

/// Memory that the host allocated.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Allocation {
    pub id: usize,
    pub kind: AllocationKind,
    /// The variable's name, for [`AllocationKind::Variable`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub device: u32,
    pub address: u64,
    pub size: u64,
    pub at: Option<HostLine>,
    /// The number of launches before the allocation.
    pub before_launch: usize,
    /// The number of launches before it was freed, if it was.
    pub freed_before_launch: Option<usize>,
    pub freed_at: Option<HostLine>,
}

impl Allocation {
    /// A variable if it has a name, else an allocation.
    pub fn as_object(&self) -> Object<'_> {
        match &self.name {
            Some(name) => Object::Variable { name, address: self.address, size: self.size },
            None => Object::Allocation(self),
        }
    }
}

/// A copy or fill by the host, with the ids of the allocations that it starts in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostCopy {
    /// The number of launches before it.
    pub before_launch: usize,
    pub transfer: Transfer,
    pub destination_allocation: Option<usize>,
    pub source_allocation: Option<usize>,
}

/// Something that the host asked of the device.
#[derive(Clone, Copy)]
pub enum Step<'r> {
    Launch(&'r Launch),
    Copy(&'r HostCopy),
}

/// A call that orders work, and its place among the launches and copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostOrdering {
    pub before_launch: usize,
    pub before_copy: usize,
    #[serde(flatten)]
    pub ordering: Ordering,
}

/// A step or an ordering. Those that have no id come with their index.
#[derive(Clone, Copy)]
pub enum Call<'r> {
    Launch(&'r Launch),
    Copy(usize, &'r HostCopy),
    Ordering(usize, &'r HostOrdering),
}

/// What an address lies in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Object<'r> {
    Allocation(&'r Allocation),
    Variable { name: &'r str, address: u64, size: u64 },
}

impl Object<'_> {
    /// The addresses that it covers.
    pub fn range(&self) -> std::ops::Range<u64> {
        let (address, size) = match *self {
            Object::Allocation(allocation) => (allocation.address, allocation.size),
            Object::Variable { address, size, .. } => (address, size),
        };
        address..address.saturating_add(size)
    }
}

/// One warp request: the active lanes of a warp executing a site once.
#[derive(Clone, Copy)]
pub struct Access<'r, 'f> {
    pub launch: &'r Launch,
    pub site: &'r SiteInfo,
    #[doc(hidden)]
    pub request: Request<'f>,
    /// Within a frame, accesses have the same number if they share launch, site and space.
    #[doc(hidden)]
    pub origin_number: usize,
}

impl Access<'_, '_> {
    /// The kind of memory that its addresses lie in.
    pub fn space(&self) -> Space {
        self.request.origin.space
    }

    /// The block's linear index, x fastest.
    pub fn block(&self) -> u32 {
        self.request.block
    }

    /// The warp's index in its block.
    pub fn warp(&self) -> u32 {
        self.request.warp.into()
    }

    /// A bit per active lane.
    pub fn mask(&self) -> u32 {
        self.request.mask
    }

    /// The active lanes' addresses, counted from the start of the space. Empty if the site has none.
    pub fn addresses<'b>(&'b self, buffer: &'b mut [u64; 32]) -> &'b [u64] {
        if self.site.has_address { self.request.lane_addresses(buffer) } else { &[] }
    }
}
