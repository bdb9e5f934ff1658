// The conversion of a pool from an earlier layout version, in place.
//
// The converter first raises the version, so that the old library refuses the pool. Its work is
// then a sequence of steps, none of which overwrites what it or a later step reads:
//   - from version 1, one for each descriptor, which moves down as it shrinks;
//   - from version 1, one for each piece of the pages, which move down to be aligned;
//   - a last one, which builds the rest anew from the descriptors.
// The header counts the steps, so if the converter is killed, the next one repeats at most one.
// Release 0.2.0 took the first two kinds in the same way, so its conversion can be finished too.
#include "pool/conversion.hpp"

#include <chrono>
#include <cstring>

#include "pool/instance.hpp"

namespace bufmap::detail::pool {
namespace {

struct OldControl {
  std::byte header[2 * kLineBytes];
  std::byte maintenance_lock[16];
  std::uint64_t evictor_writes_synced;
  std::uint32_t writes_lost;
};

struct alignas(kLineBytes) OldRecord {
  std::uint64_t holds, hits, reads, writes, evictions, retries, evictor_writes;
};

struct alignas(kLineBytes) OldDescriptor {
  static constexpr Word kHasPage = 1 << 0, kIsDirty = 1 << 3;

  Word state;
  Key key;
};

// The control block of version 2.
struct Version2Control {
  // It followed the replacement policy's area, in the first gap that had room.
  static std::size_t offset(const Config& config, const Layout& layout) noexcept {
    const std::size_t lanes = (config.buffers + 63) / 64;
    const std::size_t lanes_at = align_up(384 + (lanes + 63) / 64 * 8, kLineBytes);
    const std::size_t ghosts_at = align_up(lanes_at + lanes * 272, kLineBytes);
    std::size_t before = layout.gaps[0].begin, after = layout.gaps[1].begin;
    const auto place = [&](std::size_t bytes) {
      std::size_t& gap = before + bytes <= layout.pages ? before : after;
      return (gap += bytes) - bytes;
    };
    place(align_up(ghosts_at + (config.buffers * 23 / 64 + 1) * 32, kLineBytes));
    return place(sizeof(Version2Control));
  }

  std::byte locks[4 * kLineBytes];
  std::uint64_t syncs_begun, sync_evicted, sync_failures, syncs_repaired;
  std::byte sync_lock[16];
  std::uint64_t sync_durable, last_error;
  std::uint8_t writes_lost;
  alignas(kLineBytes) std::uint32_t hooks;
};

class Conversion {
 public:
  Conversion(Memory memory, const Config& config) noexcept
      : memory_(memory), config_(config), old_(*SharedPool::outline(config)) {}

  bool has_left_version1() const noexcept { return header().version() != 1; }

  Status run() noexcept {
    if (const Status status = check_idle(); status != Status::ok) {
      return status;  // It has written nothing.
    }
    // A dead converter leaves nothing that the step count does not describe.
    const ClientSlots converters(header().converter_hint, &header().converter, 1);
    const auto recover = [&] { return converters.recover([](std::uint32_t) {}); };
    for (Backoff backoff(std::chrono::seconds(10));;) {
      if (const Result<ClientSlot> turn = converters.claim(recover)) {
        return convert();
      }
      if (!backoff.sleep()) {
        return Status::busy;
      }
    }
  }

  Version1Summary summary() const noexcept {
    if (has_left_version1()) {
      return header().version1;
    }
    Version1Summary sum{};
    for (const OldDescriptor& old : all<OldDescriptor>(old_.descriptors, config_.buffers)) {
      sum.used += (old.state & OldDescriptor::kHasPage) != 0;
      sum.dirty += (old.state & OldDescriptor::kIsDirty) != 0;
    }
    std::uint64_t evictor_writes = 0;
    for (const OldRecord& record : all<OldRecord>(old_.records, config_.max_clients)) {
      sum.hits += record.hits;
      sum.reads += record.reads;
      sum.writes += record.writes;
      sum.evictions += record.evictions;
      sum.retries += record.retries;
      evictor_writes += record.evictor_writes;
    }
    const OldControl& control = all<OldControl>(0, 1)[0];
    sum.has_unsynced_writes = evictor_writes != control.evictor_writes_synced;
    sum.writes_lost = control.writes_lost;
    return sum;
  }

  HazardSlots old_clients(std::uint32_t version) const noexcept {
    return {header().converter_hint,
            &memory_[version == 1 ? Version1Layout::kControlBytes : sizeof(Header)],
            static_cast<std::uint32_t>(config_.max_clients)};
  }

 private:
  template <class T>
  std::span<T> all(std::size_t offset, std::size_t count) const noexcept {
    return {reinterpret_cast<T*>(&memory_[offset]), count};
  }
  Header& header() const noexcept { return all<Header>(0, 1)[0]; }
  Layout plan() const noexcept { return SharedPool::plan(config_, header().pages_shift); }

  Status check_idle() const noexcept {
    const std::uint32_t version = header().version();
    if (version == kFormat.version || version != header().form()) {
      return Status::ok;  // Its conversion has begun.
    }
    const HazardSlots clients = old_clients(version);
    const std::size_t records = version == 1 ? old_.records : plan().records;  // Holds come first.
    Status status = header().abandoned.load(relaxed) != 0 ? Status::client_died : Status::ok;
    for (std::uint32_t i = 0; i < clients.count() && status == Status::ok; ++i) {
      const ProcessId holder = clients.owner(i).holder();
      if (holder == ProcessId::none) {
        continue;
      }
      if (!os::is_dead(holder, &clients.owner(0))) {
        status = Status::busy;
      } else if (all<OldRecord>(records, config_.max_clients)[i].holds != 0) {
        status = Status::client_died;
      }
    }
    return header().version() != version ? Status::ok
                                         : status;  // A rival may have overwritten what was read.
  }

  // The signal fence keeps the next step's stores behind the count, should the process be killed.
  void advance(std::uint64_t step) const noexcept {
    header().conversion_step.store(step, release);
    std::atomic_signal_fence(seq_cst);
  }

  Status convert() noexcept {
    if (const Status status = check_idle(); status != Status::ok) {
      return status;  // The last converter was the old library's, and is now a client.
    }
    const std::uint32_t form = header().form();
    if (form == kFormat.version) {
      return Status::ok;
    }
    if (header().version() != kFormat.version) {
      begin(form);
    }
    const Status status = form == 1 ? convert_version1() : convert_version2();
    if (status == Status::ok) {
      header().converting_from.store(0, release);  // Pairs with the acquire in Header::form().
    }
    return status;
  }

  void begin(std::uint32_t form) const noexcept {
    if (header().version() == 1) {
      header().version1 = summary();
      header().pages_shift = old_.shift_at(memory_.data());
      advance(1);
    } else if (form == 2) {
      const auto& old = all<Version2Control>(Version2Control::offset(config_, plan()), 1)[0];
      header().version2 = {old.syncs_begun,  old.sync_evicted,
                           old.sync_durable, old.sync_failures != old.syncs_repaired,
                           old.writes_lost,  old.hooks};
    }
    header().converting_from.store(form, relaxed);
    fence(release);  // Pairs with the fence in Header::version().
    header().stamp.seal(kFormat);
    std::atomic_signal_fence(seq_cst);
  }

  Status convert_version1() const noexcept {
    std::uint64_t step = header().conversion_step.load(relaxed);
    const std::size_t shift = header().pages_shift;
    const Layout layout = plan();
    for (; step <= config_.buffers; advance(++step)) {
      move_descriptor(layout, step - 1);
    }
    const std::size_t page_bytes = old_.end - old_.pages;
    const std::size_t pieces = shift != 0 ? (page_bytes + shift - 1) / shift : 0;
    for (; step <= config_.buffers + pieces; advance(++step)) {
      const std::size_t at = (step - config_.buffers - 1) * shift;
      std::memcpy(&memory_[layout.pages + at], &memory_[old_.pages + at],
                  std::min(shift, page_bytes - at));
    }
    return rebuild(layout);
  }

  // The tags, the mapping, the log positions and the counters stay where they are.
  Status convert_version2() const noexcept {
    const Result<SharedPool> pool = SharedPool::open(memory_, 2);
    if (!pool) {
      return pool.status();
    }
    pool->map.recover();  // Its clients had slots of their own.
    SharedPool::clear_gaps(memory_, plan());
    for (std::uint32_t slot = 0; slot < pool->clients.count(); ++slot) {
      std::ranges::for_each(slots_of(pool->clients, slot), HazardSlots::clear);
    }
    for (BufferId buffer = 0; buffer < pool->buffers; ++buffer) {
      Descriptor& descriptor = pool->descriptor(buffer);
      descriptor.clear(~(kValid | kDirty | kWritten | kRetired));
      std::ranges::fill(std::as_writable_bytes(std::span(&descriptor, 1)).subspan(sizeof(Label)),
                        std::byte{0});
      pool->io[buffer].oldest_in_write.store(0, relaxed);
      admit(*pool, buffer);
    }
    const Version2Summary& sum = header().version2;
    SyncState& syncs = pool->control->io.syncs;
    syncs.begun.store(sum.syncs_begun, relaxed);
    syncs.evicted.store(sum.sync_evicted, relaxed);
    syncs.failures.store(sum.has_unrepaired_sync, relaxed);
    syncs.durable = sum.sync_durable;
    syncs.writes_lost = sum.writes_lost != 0;
    pool->control->io.hooks.store(sum.hooks, relaxed);
    return Status::ok;
  }

  // Tells the parts that are built anew of the buffer's page.
  static void admit(const SharedPool& pool, BufferId buffer) noexcept {
    Descriptor& descriptor = pool.descriptor(buffer);
    descriptor.set_reads(0);
    descriptor.set_usage(Replacement::admitted());
    descriptor.set_hits_to_move(pool.move_after);
    if (const Key key = descriptor.key(); (descriptor.state() & kValid) != 0) {
      pool.extent(key.tag()).cover(key.tag());
      pool.hints.add(Position(key.tag()), buffer);
    }
    if ((descriptor.state() & kDirty) != 0) {
      pool.dirty.add(buffer);
    }
  }

  void move_descriptor(const Layout& layout, std::size_t index) const noexcept {
    const OldDescriptor old = all<OldDescriptor>(old_.descriptors, config_.buffers)[index];
    const std::span fresh = all<Descriptor>(layout.descriptors, config_.buffers);
    std::ranges::fill(std::as_writable_bytes(fresh.subspan(index, 1)), std::byte{0});
    if ((old.state & OldDescriptor::kHasPage) != 0) {
      fresh[index].set_key(old.key);
      fresh[index].end_change();
      fresh[index].set(kValid | ((old.state & OldDescriptor::kIsDirty) != 0 ? kDirty : 0));
    }
  }

  Status rebuild(const Layout& layout) const noexcept {
    std::memset(&memory_[sizeof(Header)], 0, layout.descriptors - sizeof(Header));
    const Result<SharedPool> pool = SharedPool::build(memory_, config_, layout);
    Result<Table::Client> table = pool ? pool->map.attach() : pool.status();
    if (!table) {
      return table.status();
    }
    for (BufferId buffer = 0; buffer < pool->buffers; ++buffer) {
      const Descriptor& descriptor = pool->descriptor(buffer);
      if ((descriptor.state() & kValid) == 0) {
        continue;
      }
      if (const auto rival = table->insert(descriptor.key().tag(), buffer); !rival || *rival) {
        return Status::corrupt;
      }
      admit(*pool, buffer);
    }
    const Version1Summary& sum = header().version1;
    ClientRecord& record = pool->records[0];
    record.hits.add(sum.hits);
    record.reads.add(sum.reads);
    record.eviction_writes.add(sum.writes);  // Version 1 did not tell the writers apart.
    record.evictions.add(sum.evictions);
    record.retries.add(sum.retries);
    pool->control->io.syncs.evicted.store(sum.has_unsynced_writes != 0 ? 1 : 0, relaxed);
    pool->control->io.syncs.writes_lost = sum.writes_lost != 0;
    return Status::ok;
  }

  Memory memory_;
  Config config_;
  Version1Layout old_;
};

}  // namespace

Status convert(Memory memory, const Config& config) noexcept {
  return Conversion(memory, config).run();
}

BufferPool::Stats version1_stats(Memory memory, const Config& config) noexcept {
  const Conversion pool(memory, config);
  const Version1Summary sum = pool.summary();
  BufferPool::Stats stats{};
  stats.buffers = config.buffers;
  stats.page_size = config.page_size;
  stats.max_clients = config.max_clients;
  stats.clients = pool.has_left_version1() ? 0 : pool.old_clients(1).held();
  stats.used = sum.used;
  stats.dirty = sum.dirty;
  stats.hits = sum.hits;
  stats.reads = sum.reads;
  stats.writes = sum.writes;
  stats.evictions = sum.evictions;
  stats.retries = sum.retries;
  return stats;
}

}  // namespace bufmap::detail::pool
