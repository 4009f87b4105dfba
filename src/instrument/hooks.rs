//! Every hook that instrumented code calls, with its signature. `hooks/` defines them, and says what each does.

use super::writer::Type;

pub struct Signature {
    pub symbol: &'static str,
    pub parameters: &'static [Type],
    pub result: Option<Type>,
}

macro_rules! hooks {
    ($($hook:ident = $name:literal ($($parameter:ident: $ty:ident),*) $(-> $result:ident)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Hook {
            $($hook),*
        }

        impl Hook {
            pub const ALL: &[Hook] = &[$(Hook::$hook),*];

            pub fn signature(self) -> Signature {
                match self {
                    $(Hook::$hook => Signature {
                        symbol: concat!("__cudainstr_", $name),
                        parameters: &[$(Type::$ty),*],
                        result: [$(Type::$result)?].first().copied(),
                    }),*
                }
            }
        }
    };
}

hooks! {
    // Any mode.
    User = "user_v1" (spaces: Word, address: Pointer, size: Long, op: Word, file: Pointer, line: Word);

    // `run` and `debug`.
    EnterKernel = "enter_kernel" (kernel: Long) -> Long;
    EnterFunction = "enter_function" () -> Long;
    Variable = "variable" (token: Long, variable: Long, space: Word, address: Long, announced: Pointer);
    Access = "access" (token: Long, site: Long, space: Word, address: Long);
    Generic = "generic" (token: Long, site: Long, spaces: Word, address: Pointer);
    Range = "range" (token: Long, site: Long, spaces: Word, address: Pointer, length: Long, step: Word);
    RecordBulk = "record_bulk"
        (token: Long, first_site: Long, form: Word, to: Long, from: Long, extent: Word, multicast: Word, barrier: Word,
         first_two: Long, next_two: Long, last: Word);
    Value = "value" (token: Long, site: Long, word: Long);
    Unknown = "unknown" (token: Long, site: Long);
    ShouldStop = "should_stop" (place: Long, op: Word, spaces: Word, address: Pointer, size: Long) -> Word;

    // `profile`.
    KernelCounters = "kernel_counters" (kernel: Long, owner: Long, cells: Word, remembered: Pointer) -> Long;
    FunctionCounters = "function_counters" (owner: Long, cells: Word) -> Long;
    NameGrid = "name_grid" (kernel: Long);
    CountExecution = "count_execution" (token: Long, cell: Word) -> Word;
    SurveyVariable = "survey_variable" (survey: Word, variable: Long, address: Long);
    CountCost = "count_cost"
        (token: Long, cell: Word, cells: Word, space: Word, op: Word, size: Word, lanes: Word, address: Long,
         survey: Word, plan: Long);
    CountGlobal = "count_global"
        (token: Long, cell: Word, cells: Word, op: Word, size: Word, lanes: Word, address: Long, survey: Word,
         plans: Long, plan: Word, is_brief: Word);
    CountSharedWord = "count_shared_word"
        (token: Long, cell: Word, cells: Word, op: Word, size: Word, lanes: Word, address: Long, survey: Word,
         plans: Long, plan: Word, is_brief: Word, patterns: Long) -> Long;
    CountSharedWide = "count_shared_wide"
        (token: Long, cell: Word, cells: Word, op: Word, size: Word, lanes: Word, address: Long, survey: Word,
         plans: Long, plan: Word, is_brief: Word, patterns: Long) -> Long;
    CountMasked = "count_masked" (token: Long, cell: Word, is_made: Word) -> Word;
    CountMatrix = "count_matrix" (token: Long, cell: Word, rows: Word);
    MayDeviate = "may_deviate"
        (token: Long, cell: Word, space: Word, op: Word, size: Word, address: Long, is_made: Word, has_mask: Word, bit: Word)
        -> Word;
    InAnyLane = "in_any_lane" (bits: Word) -> Word;
    CountDeviation = "count_deviation"
        (token: Long, cell: Word, cells: Word, space: Word, op: Word, size: Word, lanes: Word, address: Long,
         survey: Word, plan: Long, is_made: Word);
    CountBulk = "count_bulk"
        (token: Long, first_cell: Word, survey: Word, form: Word, to: Long, from: Long, extent: Word,
         multicast: Word, barrier: Word, first_two: Long, next_two: Long, last: Word);
    CountEach = "count_each"
        (token: Long, cell: Word, cells: Word, op: Word, size: Word, spaces: Word, address: Pointer, length: Long,
         survey: Word, plan: Long);

    // `check`: a block's state.
    EnterCheckedKernel = "enter_checked_kernel" (kernel: Long);
    NeedsHooks = "needs_hooks" (may_meet_unwritten: Word) -> Word;
    OpenWarp = "open_warp" () -> Long;
    OpenBlock = "open_block" (needs: Word) -> Long;
    FindBlock = "find_block" () -> Long;
    CloseBlock = "close_block" (token: Long, last_access: Word) -> Word;
    DeclareArray = "declare_array" (token: Long, index: Word, start: Long, size: Long, origin: Long);

    // `check`: bounds.
    Shortcut = "shortcut" (address: Long, if_initialised: Word) -> Pair;
    Extent = "extent" (address: Long, shortcut: Pair, if_initialised: Word) -> Pair;
    TensorExtent = "tensor_extent" (address: Long, shortcut: Pair, if_initialised: Word) -> Pair;
    SharedExtent = "shared_extent" () -> Pair;
    ReportDeferred = "report_deferred" (sites: Long, slots: Pointer, marks: Word, origin: Long);
    Check = "check"
        (token: Long, sites: Long, count: Word, address: Long, start: Long, size: Long, origin: Long, operand: Long)
        -> Word;
    CheckInOne = "check_in_one"
        (token: Long, sites: Long, orders: Word, address: Long, start: Long, size: Long, origin: Long, operand: Long)
        -> Word;
    CheckShared = "check_shared"
        (token: Long, sites: Long, count: Word, address: Word, start: Word, size: Word, origin: Long, operand: Long)
        -> Word;
    CheckSharedInOne = "check_shared_in_one"
        (token: Long, sites: Long, orders: Word, address: Word, start: Word, size: Word, origin: Long, operand: Long)
        -> Word;
    CheckBulk = "check_bulk"
        (token: Long, sites: Long, form: Word, to: Long, from: Long, extent: Word, multicast: Word, barrier: Word,
         first_two: Long, next_two: Long, last: Word) -> Word;
    MatrixMayStray = "matrix_may_stray" (form: Word, descriptor: Long, rows: Word) -> Word;
    StrayInArgument = "stray_in_argument" (site: Long, space: Word, offset: Long, size: Long, origin: Long) -> Word;
    NotChecked = "not_checked" (token: Long, site: Long, may_write_shared: Word);
    Allocated = "allocated" (site: Long, start: Long, size: Long, is_of_pool: Word);
    Freeing = "freeing" (site: Long, start: Long, is_of_pool: Word) -> Word;

    // `check`: shadow memory. A `Word` that these return says whether there is doubt.
    SharedCells = "shared_cells" (token: Long, cell_bytes: Word) -> Long;
    NoteShared = "note_shared" (cells: Long, address: Word, size: Word, op: Word) -> Word;
    FindsPoison = "finds_poison" (address: Word, size: Word, grain: Word, is_made: Word) -> Word;
    MomentInEpoch = "moment_in_epoch" (epoch: Word) -> Long;
    MomentOfWarp = "moment_of_warp" (token: Long) -> Long;
    RaceSharedLoad = "race_shared_load"
        (cells: Long, address: Word, size: Word, moment: Long, site: Long, has_ticks: Word) -> Word;
    RaceSharedStore = "race_shared_store" (cells: Long, address: Word, size: Word, moment: Long, site: Long) -> Word;
    QuickSharedLoad = "quick_shared_load" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    QuickSharedStore = "quick_shared_store" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    SharedLoad = "shared_load" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    SharedStore = "shared_store" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    SharedAtomic = "shared_atomic" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    SharedCopy = "shared_copy" (token: Long, sites: Long, count: Word, address: Word, is_suspect: Word) -> Word;
    SoleLoad = "sole_load" (token: Long, site: Long, address: Long, start: Long) -> Word;
    SoleLoad8 = "sole_load_8" (token: Long, site: Long, address: Long, start: Long) -> Word;
    SoleLoad16 = "sole_load_16" (token: Long, site: Long, address: Long, start: Long) -> Word;
    SoleStore = "sole_store" (token: Long, site: Long, address: Long, start: Long) -> Word;
    SoleStore8 = "sole_store_8" (token: Long, site: Long, address: Long, start: Long) -> Word;
    SoleStore16 = "sole_store_16" (token: Long, site: Long, address: Long, start: Long) -> Word;
    GlobalLoad = "global_load" (token: Long, sites: Long, orders: Word, address: Long, start: Long) -> Word;
    GlobalStore = "global_store" (token: Long, sites: Long, orders: Word, address: Long, start: Long) -> Word;
    GlobalAtomic = "global_atomic" (token: Long, sites: Long, orders: Word, address: Long, start: Long) -> Word;
    GlobalWordLoad = "global_word_load" (token: Long, sites: Long, orders: Word, address: Long, start: Long) -> Word;
    GlobalWordStore = "global_word_store" (token: Long, sites: Long, orders: Word, address: Long, start: Long) -> Word;

    // `check`: ordering.
    Synchronise = "synchronise" (token: Long, step: Word);
    TakeStep = "take_step" (token: Long, step: Word, place: Long, count: Word, bytes: Word);
    BeforeBarrier = "before_barrier" (token: Long, site: Long);
    AfterBarrier = "after_barrier" (token: Long, site: Long) -> Word;
    ReachBarrier = "reach_barrier" (token: Long, site: Long, epoch: Word, is_watched: Word);
    PassBarrier = "pass_barrier" (token: Long, site: Long, epoch: Word, has_ticks: Word) -> Word;
    ShowEpoch = "show_epoch" (token: Long, epoch: Word);
    VoteInBlock = "vote_in_block" (says_yes: Word, is_aligned: Word) -> Word;

    // `check`: streams.
    IsFollowing = "is_following" () -> Word;
    Follow = "follow" (token: Long, sites: Long, count: Word, address: Long, length: Long, skipped: Word);

    // `check`: long waits.
    Poll = "poll" (token: Long, site: Long, awaited: Word, address: Long, start: Long, size: Long, origin: Long, has_gone_on: Word);
    AwaitBarrier = "await_barrier" (token: Long, site: Long, number: Word, threads: Word);

    // `check`: masks of lanes.
    IsMaskDoubtful = "is_mask_doubtful" (mask: Word) -> Word;
    DoubtMask = "doubt_mask" (token: Long, site: Long, mask: Word) -> Word;
    EndDoubt = "end_doubt" (token: Long, mask: Word);
    WaitApart = "wait_apart" (token: Long);
    EndWaitApart = "end_wait_apart" (token: Long);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ptx::{self, Declaration};
    use crate::toolchain::Clang;

    fn bytes_of(ty: &Type) -> u64 {
        match ty {
            Type::Flag | Type::Word => 4,
            Type::Long | Type::Pointer => 8,
            Type::Pair => 16,
        }
    }

    /// The user's hook is defined in the user's own file, and the suite calls it.
    #[test]
    fn the_libraries_define_each_hook_with_its_signature() {
        let sources = tempfile::tempdir().unwrap();
        crate::toolchain::sources::unpack(sources.path()).unwrap();
        let mut defined = Vec::new();
        for library in ["hooks/common/library.cu", "hooks/check/library.cu"] {
            let flags = "-x cuda --cuda-device-only -nocudainc -nocudalib -fgpu-rdc -std=c++17 -w -O1 -S -o - \
                         --offload-arch=sm_90 --cuda-feature=+ptx88";
            let mut clang = Clang::find().unwrap().command();
            let output =
                clang.args(flags.split_whitespace()).arg(sources.path().join(library)).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            defined.extend(ptx::parse_module(&String::from_utf8_lossy(&output.stdout)).unwrap().functions);
        }
        for hook in Hook::ALL.iter().filter(|&&hook| hook != Hook::User) {
            let Signature { symbol, parameters, result } = hook.signature();
            let function =
                defined.iter().find(|function| function.name == symbol && !function.body.is_empty());
            let function = function.unwrap_or_else(|| panic!("{symbol} is not defined"));
            let sizes = |declared: &[Declaration]| Vec::from_iter(declared.iter().map(Declaration::bytes));
            assert_eq!(
                sizes(&function.parameters),
                Vec::from_iter(parameters.iter().map(bytes_of)),
                "{symbol}"
            );
            assert_eq!(sizes(&function.results), Vec::from_iter(result.iter().map(bytes_of)), "{symbol}");
        }
    }
}
