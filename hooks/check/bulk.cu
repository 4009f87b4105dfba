// Checks a bulk operation.
//
// One thread stands for thousands of accesses here, so the shadow of shared memory is kept by a loop of its own, which judges
// each different record once. A copy's reads of global memory are held to the shadow at one word in 128 bytes, and at each row's
// last. Nothing is skipped, since a barrier waits for the bytes.
#pragma once
#include "../common/bulk.h"
#include "accesses.cu"
#include "fast.cu"
#include "gates.h"
#include "streams.cu"

// An asynchronous read does not see what a thread stored until a proxy fence has come between. `cp.async` is excused.
CUDAINSTR_COLD u32 check_proxy_fence(const Touch &touch, u64 writer) {
  Past past = past_of<kClockedShared>(writer);
  u32 fenced = read_fresh(fenced_clock(touch.block)[warp_in_cluster(rank_of_block(past.block), past.thread)]);
  Site *other = site_of(writer);
  if (writer & kAsynchronous || past.stamp < fenced || past.stamp == kLastClock || !other ||
      has_given_up(touch.block))
    return 0;
  Finding finding = finding_of(kRacing, touch.access.address, touch.access.size);
  finding.detail = kWithoutProxyFence;
  finding.other_site = other->site;
  finding.other_block = past.block;
  finding.other_thread = past.thread;
  describe(finding, touch.block, kShared, 0, 0, 0);
  return report(touch.access.site, kShared, finding, other->place);
}

// Leaves `own` in each word of a range of the cluster's shared memory.
class RangeCheck {
public:
  CUDAINSTR_DEVICE RangeCheck(Block *block, Site *site, u64 own) : block_(block), site_(site) {
    u32 number = site->number;
    if (!(number & kNumberedSites)) number = number_site(site);
    own_ = own | number % kNumberedSites << kSiteShift | kWholeWord;
  }

  CUDAINSTR_DEVICE __attribute__((noinline)) u32 run(u32 address, u32 bytes) {
    constexpr u32 kWords = kPieceBytes / 4;
    auto *cell = (Record *)(cells_of_rank(block_, rank_at(address)) + shared_offset(address) * 4);
#pragma nounroll
    for (u32 done = 0; done < bytes; done += kPieceBytes, cell += 2 * kWords) {
      // Loads that are in flight together take the time of one.
      Records records[kWords];
#pragma unroll
      for (u32 word = 0; word < kWords; word++)
        records[word] = read_records<kClockedShared>(u64(cell + 2 * word));
#pragma unroll
      for (u32 word = 0; word < kWords; word++)
        visit(address + done + 4 * word, cell + 2 * word, records[word]);
    }
    return outcome_;
  }

private:
  CUDAINSTR_DEVICE bool is_of_own_warp(u64 record) const {
    return !((record ^ own_) >> kWhenShift & 31) && !(record & kAsynchronous);
  }

  // Records with one key are ordered alike. The lane matters only within a warp.
  CUDAINSTR_DEVICE u64 key_of(u64 record) const {
    return record & kWholeWord ? record & ~(is_of_own_warp(record) ? 0xffull : 0x1fffull) : 0;
  }

  CUDAINSTR_DEVICE void visit(u32 address, Record *cell, Records records) {
    auto [writer, reader] = records;
    if (u64 key = key_of(writer); key && key != judged_writer_) {
      judged_writer_ = key;
      judge(address, cell, writer, true);
    }
    bool is_reader_over = !key_of(reader) || is_read_over(address, cell, reader);
    if (site_->op != kLoad)
      store_half_if(true, cell, own_ | 15, 0);
    else if (is_reader_over)
      write_through(cell[1], own_);
  }

  // The warps of a group share out a tile, so their reads take turns along it, and differ only in the warp and the site.
  CUDAINSTR_DEVICE bool is_read_over(u32 address, Record *cell, u64 reader) {
    u32 own_bit = 1 << (reader >> kWhenShift & 31);
    u64 moment = reader & (~0ull << (kWhenShift + 5) | kAsynchronous);
    if (moment == moment_of_reads_ && warps_that_are_done_ & own_bit) return true;
    if (key_of(reader) == pending_reader_) return false;
    if (!judge(address, cell, reader, false)) {
      pending_reader_ = key_of(reader);
      return false;
    }
    if (moment != moment_of_reads_) warps_that_are_done_ = 0;
    moment_of_reads_ = moment;
    if (!is_of_own_warp(reader)) warps_that_are_done_ |= own_bit;
    return true;
  }

  // Returns whether the recorded access is over.
  CUDAINSTR_DEVICE __attribute__((noinline)) bool judge(u32 address, Record *cell, u64 record,
                                                        bool is_write) {
    Moment now = moment_in<kClockedShared>(0, u64(block_));
    Past past = past_of<kClockedShared>(record);
    Access access = {site_, generic_of_shared(address), kPieceBytes, 0, 0, 0};
    Touch touch = {access, block_, kShared, 0};
    bool reads = site_->op == kLoad, is_over = precedes<kClockedShared>(now, past, record);
    Site *other = is_over ? nullptr : site_of(record);
    bool both_reduce = other && site_->op == kAtomic && other->op == kAtomic;
    if (!is_over && (is_write || !reads) && !both_reduce)
      outcome_ |= report_conflict(touch, record, past, cell, false);
    if (is_over && is_write && reads) outcome_ |= check_proxy_fence(touch, record);
    return is_over;
  }

  Block *block_;
  Site *site_;
  u64 own_, judged_writer_ = 0, pending_reader_ = 0, moment_of_reads_ = 0;
  u32 warps_that_are_done_ = 0, outcome_ = 0;
};

// Returns kSkip if the range has no cells.
CUDAINSTR_COLD u32 check_shared_bounds(Site *site, u32 address, u32 bytes) {
  if (rank_at(address) < cluster_size() &&
      lies_within(shared_start(), shared_bytes(), shared_offset(address), bytes))
    return 0;
  Finding finding = finding_of(kOutOfBounds, generic_of_shared(address), bytes);
  return kSkip | (enabled_checks() & kBounds ? report(site, kShared, finding) : 0);
}

// The check of initialisation on a block's own memory, where it does not come with the race check.
CUDAINSTR_COLD u32 check_own_words(Block *block, Site *site, u32 address, u32 bytes) {
  Access access = {site, generic_of_shared(address), bytes, 0, 0, 0};
  Touch touch = {access, block, kShared, 0};
  u32 stride = cell_bytes(enabled_checks()), offset = shared_offset(address);
  u64 shadow = u64(block) + block->cells_origin;
#pragma nounroll
  for (u32 word = offset; word < offset + bytes; word += 4) {
    u64 cell = shadow + word / 4 * stride;
    if (site->op != kLoad) {
      mark_written(cell, 15);
    } else if (!(read_fresh(*in_global((unsigned char *)cell)) & 15)) {
      return report_uninitialised(touch, shadow, access.address + word - offset, 0, false);
    }
  }
  return 0;
}

// `pending` is the record for the race check, or zero if there can be none.
CUDAINSTR_INLINE u32 check_shared_range(Block *block, Site *site, u32 address, u32 bytes, u64 pending,
                                        bool may_hold_garbage) {
  u32 outcome = check_shared_bounds(site, address, bytes), checks = enabled_checks();
  if (outcome || !block || block->shared_end == shared_start()) return outcome & kStopHere;
  bool is_own = rank_at(address) == own_rank();
  if (checks & kInit && is_own && (site->op == kLoad ? !may_hold_garbage : !pending))
    outcome = check_own_words(block, site, address, bytes);
  if (!pending) return outcome;
  if (!is_own) outcome |= report_if_exited(block, site, address, bytes);
  return outcome | RangeCheck(block, site, pending).run(address, bytes);
}

// A tensor map is held to its object as a whole, wherever the box lies.
CUDAINSTR_COLD u32 check_global_bounds(Site *site, u64 start, u64 bytes, u64 detail) {
  if (Extent known = __cudainstr_shortcut(start, false); start && known[0] == start && bytes <= known[1])
    return 0;
  Finding finding = finding_of(kOutOfBounds, start, bytes);
  finding.detail = detail;
  bool strays =
      enabled_checks() & kBounds && strays_from_allocations({site, start, bytes, 0, 0, start}, finding);
  return strays ? report(site, kGlobal, finding) : 0;
}

CUDAINSTR_COLD u32 check_global_range(u64 token, Site *site, Tracked *object, u64 start, u32 bytes) {
  constexpr u32 kSampledBytes = 128;
  u32 checks = enabled_checks(), outcome = 0;
  if (!holds(object, start, bytes)) return 0;
  Moment now = token && checks & kRace ? moment_in<kGlobal>(1u << lane_id(), token) : Moment{};
  now.has_clocks = now.block && now.block->clocks;
  Region region = {0, read_fresh(object->shadow), read_fresh(object->is_initialised) != 0};
  auto check = [&](u32 offset, u32 length) {
    Access access = {site, start + offset, length, 0, 0, 0};
    outcome |= check_global_shadow({access, now.block, kGlobal, 0}, checks, region, true, now);
  };
  bool is_load = site->op == kLoad;
#pragma nounroll
  for (u32 offset = 0; offset < bytes;) {
    u32 length = __builtin_elementwise_min(bytes - offset, is_load ? 4 : bytes);
    check(offset, length);
    bool is_last = offset + length == bytes;
    offset = is_last ? bytes : __builtin_elementwise_min(offset + kSampledBytes, (bytes - 1) & ~3);
  }
  return outcome & kStopHere;
}

// The live object that has shadow for the address, if there is any to keep.
CUDAINSTR_INLINE Tracked *shadowed_object_at(u64 address) {
  u32 checks = enabled_checks();
  Tracked *object = checks & (kInit | kRace) ? find_object(address, true) : nullptr;
  bool has_use = is_live(object) && read_fresh(object->shadow) &&
                 (checks & kRace || !read_fresh(object->is_initialised));
  return has_use ? object : nullptr;
}

// One lane stands for a whole box here too, so only each row's first and last bytes are followed, and one in 128 between.
CUDAINSTR_COLD void follow_row(u64 token, Site *site, u64 start, u32 bytes) {
  constexpr u32 kSampledBytes = 128;
  Toucher toucher = toucher_at(site, may_have_acquired(token));
#pragma nounroll
  for (u32 offset = 0; offset < bytes; offset += kSampledBytes) follow_range(toucher, start + offset, 1);
  if (bytes) follow_range(toucher, start + bytes - 1, 1);
}

CUDAINSTR_INLINE u32 check_global_side(u64 token, Site *sites, const Bulk &copy, u32 &bytes) {
  Site *site = sites + copy.global_site();
  bool follows = is_following() && is_selected();
  if (!copy.has(kOfBox)) {
    if (follows) follow_row(token, site, copy.global_side(), bytes);
    u32 outcome = check_global_bounds(site, copy.global_side(), bytes, 0);
    return outcome |
           check_global_range(token, site, shadowed_object_at(copy.global_side()), copy.global_side(), bytes);
  }
  TensorMap map(copy.global_side());
  if (!map.is_understood()) {
    __cudainstr_not_checked(is_quiet(token) ? 0 : token, u64(sites + kUnfollowed), true);
    bytes = 0;
    return 0;
  }
  bytes = map.rows() * map.row_bytes();
  u32 outcome = check_global_bounds(site, map.start(), map.span(), kOfTensorMap);
  if (follows)
    for_each_row(map, copy.corner, [&](u64 start, u32 length) { follow_row(token, site, start, length); });
  if (Tracked *object = shadowed_object_at(map.start()))
    for_each_row(map, copy.corner, [&](u64 start, u32 length) {
      outcome |= check_global_range(token, site, object, start, length);
    });
  return outcome;
}

// Called by one lane alone.
CUDAINSTR_COLD u32 check_copy(u64 token, Site *sites, const Bulk &copy) {
  Block *block = is_quiet(token) ? nullptr : (Block *)token;
  bool has_clocks = block && block->clocks;
  u32 bytes = copy.extent, outcome = 0;
  if (copy.has(kFromGlobal | kToGlobal)) outcome = check_global_side(token, sites, copy, bytes);
  if (!bytes) return outcome;
  u64 pending = has_clocks && copy.has(kToGlobal) ? pending_in_group(block, kBulkGroup) : 0;
  for_each_destination(copy, [&](u32 rank, u32 address) {
    u32 index = has_clocks ? find_gate(block, address_in_block(copy.barrier, rank)) : kNoGate;
    pending = index != kNoGate ? pending_in_phase(block, rank, index) : 0;
    outcome |= check_shared_range(block, sites + kPiecesWritten, address, bytes, pending, false);
    if (!pending) return;
    // The phase that these bytes complete shows what the issuer knew, too.
    Gate *gate = gate_of(block, rank, index);
    release_into(1u << lane_id(), block, clock_of_phase(gate, read_fresh(gate->phase)));
    count_arrivals(gate, 0, -bytes);
  });
  // What a box has beyond the tensor's edge is dropped, and need not have been written.
  if (!copy.has(kFromGlobal))
    outcome |= check_shared_range(block, sites + kPiecesRead, copy.from, bytes, pending, copy.has(kOfBox));
  return outcome;
}

HOOK u32 __cudainstr_check_bulk(u64 token, u64 sites, BULK_PARAMETERS) {
  if (!recorder()) return 0;
  Bulk bulk = BULK_OF_PARAMETERS;
  // A block that a filter leaves out only notes what it writes to global memory.
  if (!token && !bulk.has(kToGlobal) && !is_selected()) return 0;
  u32 lanes = __nvvm_activemask(), outcome = 0;
  Block *block = is_quiet(token) ? nullptr : (Block *)token;
  // Its kernel is of another unit, and did not know that it would need clocks.
  if (block && enabled_checks() & kRace && !block->clocks && !bulk.has(kOfMatrix))
    __cudainstr_not_checked(token, u64((Site *)sites + kUnfollowed), true);
  if (!bulk.has(kOfMatrix)) {
    for_each_copy(lanes, bulk, [&] { outcome = check_copy(token, (Site *)sites, bulk); });
    return outcome;
  }
  // Rows that are multiplied and then discarded need not have been written.
  u64 pending = block && block->clocks ? pending_in_group(block, kProductGroup) : 0;
  for_each_piece(bulk, lanes, [&](u32, u32 address) {
    outcome |= check_shared_range(block, (Site *)sites, address, kPieceBytes, pending, true);
  });
  return outcome;
}
