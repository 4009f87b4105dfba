// The host's half of hooks/check/histories.h: it gives memory its cells, and adds the host's calls to their histories.
//
// Cells belong to addresses and not to objects, so that a pool's parts share those of the parts before them. They lie with the
// context that allocated the memory, so the accesses of another context's kernels are not followed.
//
// Every function here needs the session's lock.
#pragma once

#include "checking.h"

#include <memory>
#include <unordered_map>
#include <vector>

namespace cudainstr {

// The cells of some pages in a row. They are freed with the last range that has a byte there.
struct HistoryRun {
  Context *context;
  u64 first_page, end_page;
  CUdeviceptr memory;

  size_t bytes() const { return ((end_page - first_page) << kHistoryPageShift) * kHistoryBytesPerByte; }
  u64 cell_of(u64 address) const {
    return memory + (address - (first_page << kHistoryPageShift)) * kHistoryBytesPerByte;
  }
};

struct HistoriesInContext {
  CUfunction toucher = nullptr;
  std::unordered_map<u64, std::weak_ptr<HistoryRun>> runs; // by page
  std::unordered_map<u32, u64> pages;                      // by their slots in the device's table
  // Those that came before the context had instrumented code to make them with.
  std::vector<TouchedRows> untold;
  u32 era = 0;
};

class Histories {
public:
  struct Toucher {
    u64 mark;
    Op op;
    bool overwrites;
  };

  // They are from the start, if streams are checked at all.
  bool are_kept() const { return !is_paused_ && !has_given_up_; }
  bool has_given_up() const { return has_given_up_; }
  void pause();
  void resume();
  // Frees all cells for good, if that would let an allocation of so many bytes succeed. Returns whether it has.
  bool make_room(size_t bytes);

  // These are of new memory, which has no history.
  void add(Context &, u64 start, size_t bytes);
  void remove(u64 start);
  void forget(const Context &);

  // `context` is the stream's.
  void touch(const Region &, Extent, Toucher, CUcontext context, CUstream);
  void catch_up(Context &);
  // Call when the device is idle.
  void begin_era(Context &);
  // Tells a device whether to keep them.
  void switch_device(const Context &);

private:
  struct Range {
    u64 end;
    Context *context;
    std::vector<std::shared_ptr<HistoryRun>> runs;
  };

  void give_up();
  // These two return whether there was room.
  bool give_cells(u64 start, Range &);
  bool list_page(Context &, u64 page, u64 cells);
  std::shared_ptr<HistoryRun> make_run(Context &, u64 first_page, u64 end_page);
  void take_cells(Range &);

  std::map<u64, Range> ranges_;
  u64 cell_bytes_ = 0;
  bool is_paused_ = false, has_given_up_ = false;
};

} // namespace cudainstr
