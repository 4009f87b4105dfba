//! Order between launches, copies, fills and frees, and the races that its lack allows.

mod conflicts;
mod histories;
mod order;
mod races;
mod timeline;

pub use histories::races_by_check;
pub use order::WorkId;
pub use races::{Party, Race, Races, WorkInfo, WorkKind};
pub use timeline::{Timeline, What};
pub(crate) use {
    conflicts::{Actor, History, Judge, Touch},
    races::actor_of,
    timeline::Span,
};
