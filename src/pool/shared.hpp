// A pool's shared memory: sizing, creating and opening it, and what needs no client.
//
// A Design names the mapping, which has the interface of bufmap::Table, and the descriptor, which
// has that of LockableDescriptor. The benchmarks run the same code over PostgreSQL's designs.
#pragma once

#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/pool.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>

#include "pool/content_lock.hpp"
#include "pool/hot_pins.hpp"
#include "pool/layout.hpp"

namespace bufmap::detail::pool {

// A count of reads that no page reaches.
inline constexpr std::uint32_t kNoCount = std::numeric_limits<std::uint32_t>::max();

// The two buffers where a get looks first, which may be the same. See placement.hpp.
struct Choices {
  BUFMAP_INLINE BufferId first() const noexcept {
    return buffer_at(hash({key.database, key.fork, 0}, salt) + key.block * block_stride);
  }
  BUFMAP_INLINE BufferId second() const noexcept { return buffer_at(hash(key, salt)); }
  BUFMAP_INLINE BufferId buffer_at(std::uint64_t fraction) const noexcept {
    return static_cast<BufferId>(Wide{fraction} * buffers >> 64);
  }

  Key key;
  std::uint64_t salt, block_stride, buffers;
};

// Where this process sees the parts of a pool. Sizes are private copies, checked once at opening.
template <class Design>
class Shared {
 public:
  using Config = pool::Config;
  using Map = typename Design::Map;
  using Entry = typename Design::Descriptor;

  // In a smaller pool, pages seldom stay long enough to repay a move.
  static constexpr std::size_t kFewestPredicted = 1024;
  // A move costs about as much as a miss that needs no I/O.
  static constexpr std::uint32_t kMoveAfter = 3;

  static Result<Version1Layout> outline(const Config& config) noexcept {
    const Result<std::size_t> map_bytes = Map::bytes(map_config(config));  // It checks the counts.
    if (!map_bytes) {
      return map_bytes.status();
    }
    if (!is_page_size(config.page_size)) {
      return Status::bad_page_size;
    }
    if (config.hot_after > BufferPool::kMaxHotAfter && config.hot_after != BufferPool::kNeverHot) {
      return Status::bad_option;
    }
    return Version1Layout(config, *map_bytes, sizeof(Entry) + kLineBytes / 2);
  }
  // `config` is valid.
  static Layout plan(const Config& config, std::size_t pages_shift) noexcept {
    return {config, *outline(config), sizeof(Entry), *Map::bytes(map_config(config)), pages_shift};
  }

  static Result<std::size_t> bytes(const Config& config) noexcept {
    const Result<Version1Layout> sizes = outline(config);
    return sizes ? Result<std::size_t>(sizes->end) : sizes.status();
  }

  static Result<Shared> create(Memory memory, const Config& config) noexcept {
    const Result<Version1Layout> sizes = outline(config);
    if (const Status status = sizes ? check_memory(memory, sizes->end) : sizes.status();
        status != Status::ok) {
      return status;
    }
    const std::uint32_t shift = sizes->shift_at(memory.data());
    const Layout layout = plan(config, shift);
    // The pages stay untouched, so that their first user decides on which node they lie.
    Header& fresh = **clear_for<Header>(memory, layout.io);
    fresh.identity.reset();
    fresh.config = StoredConfig::of(config);
    fresh.pages_shift = shift;
    Result<Shared> pool = build(memory, config, layout);
    if (pool) {
      fresh.stamp.seal(kFormat);
    }
    return pool;
  }

  // Builds all that follows the descriptors, but for the pages.
  static Result<Shared> build(Memory memory, const Config& config, const Layout& layout) noexcept {
    std::memset(&memory[layout.io], 0, layout.map - layout.io);
    std::memset(&memory[layout.replacement], 0, layout.replacement_bytes);
    std::memset(&memory[layout.control], 0, sizeof(Control));
    const Result<Map> table =
        Map::create(memory.subspan(layout.map, layout.map_bytes), map_config(config));
    if (!table) {
      return table.status();
    }
    const Shared pool(memory, config, layout, *table);
    pool.set_active(pool.buffers);
    return pool;
  }

  // The configuration of a pool in either version.
  static Result<Config> config_of(Memory memory) noexcept {
    Result<Header*> found = open_header<Header>(memory, {kFormat.magic, 1});
    if (found.status() == Status::layout_version) {
      found = open_header<Header>(memory, kFormat);
    }
    if (!found) {
      return found.status();
    }
    const StoredConfig stored = (*found)->config;
    const Result<Version1Layout> sizes = outline(stored.config());
    const std::uint32_t shift = (*found)->pages_shift;
    if (!sizes || stored.checksum != stored.expected_checksum() || shift % kAlignment != 0 ||
        shift >= sizes->page_alignment) {
      return Status::corrupt;
    }
    return memory.size() < sizes->end ? Result<Config>(Status::short_memory) : stored.config();
  }

  // A pool that is not yet converted gives Status::layout_version: see version1.hpp.
  static Result<Shared> open(Memory memory) noexcept {
    const Result<Config> config = config_of(memory);
    if (!config) {
      return config.status();
    }
    const Header& found = *reinterpret_cast<const Header*>(memory.data());
    // The load pairs with the release in Conversion::advance().
    if (!found.is_version2() || found.conversion_step.load(acquire) != 0) {
      return Status::layout_version;
    }
    const Layout layout = plan(*config, found.pages_shift);
    const Result<Map> table = Map::open(memory.subspan(layout.map, layout.map_bytes));
    return table ? Result<Shared>(Shared(memory, *config, layout, *table)) : Status::corrupt;
  }

  BUFMAP_INLINE Entry& descriptor(BufferId buffer) const noexcept {
    return descriptors[static_cast<std::uint32_t>(buffer)];
  }
  BUFMAP_INLINE std::byte* page(BufferId buffer) const noexcept {
    return pages + std::size_t{static_cast<std::uint32_t>(buffer)} * config.page_size;
  }
  BUFMAP_INLINE bool has(BufferId buffer) const noexcept {
    return static_cast<std::uint32_t>(buffer) < static_cast<std::uint32_t>(buffers);
  }
  Extent& extent(const Tag& tag) const noexcept {
    return io[(relation_hash(tag) >> 32) * config.buffers >> 32].extent;
  }
  // How many buffers are in service: at least one, even in damaged memory.
  BUFMAP_INLINE BufferId active() const noexcept {
    const std::uint32_t count = header->active.load(relaxed);
    if (count - 1 >= static_cast<std::uint32_t>(buffers)) [[unlikely]] {
      return buffers;
    }
    return static_cast<BufferId>(count);
  }
  // The stride is a number of buffers, as a fraction of the pool. It is near the golden ratio, so
  // that a run of blocks spreads evenly, and coprime to the count, so that no two of them collide.
  void set_active(BufferId count) const noexcept {
    const auto size = static_cast<std::uint64_t>(count);
    std::uint64_t stride = size * 0x9E3779B9 >> 32;
    while (std::gcd(stride, size) != 1) {
      ++stride;
    }
    const std::uint64_t whole = std::numeric_limits<std::uint64_t>::max();
    header->block_stride.store(whole / size * stride + whole % size * stride / size, relaxed);
    header->active.store(static_cast<std::uint32_t>(count), relaxed);
  }
  BUFMAP_INLINE Choices choices(const Key& key) const noexcept {
    return {key, salt_, header->block_stride.load(relaxed), static_cast<std::uint32_t>(active())};
  }
  bool is_preferred(BufferId buffer, const Key& key) const noexcept {
    const Choices preferred = choices(key);
    return buffer == preferred.first() || buffer == preferred.second();
  }
  // It equals the table's hash.
  BUFMAP_INLINE std::uint64_t hash(const Key& key) const noexcept {
    return detail::hash(key, salt_);
  }
  BUFMAP_INLINE bool predicts() const noexcept { return move_after != kNoCount; }

  Result<ClientSlot> claim_client() const noexcept {
    Result<ClientSlot> client = clients.claim([&] { return recover_clients(); });
    fence(release);  // Whoever sees the new client's holds, in recovery, sees it own the slot.
    return client;
  }

  Result<std::size_t> recover() const noexcept {
    const std::size_t count = recover_clients();
    map.recover();
    return is_abandoned() ? Result<std::size_t>(Status::client_died) : count;
  }
  // For a caller whom a pin has defeated with `failure`. The pin may be a dead client's, so if any
  // is recovered the result is Status::ok, and the caller tries again.
  Status recover_after(Status failure) const noexcept {
    const Result<std::size_t> recovered = recover();
    return recovered && *recovered == 0 ? failure : recovered.status();
  }
  // Idle clients cost it no system call.
  void recover_if_a_holder_died() const noexcept {
    const ProcessId self = os::current_process(header);
    for (std::uint32_t client = 0; client < clients.count(); ++client) {
      const ProcessId holder =
          records[client].holds.get() != 0 ? clients.owner(client).holder() : self;
      if (holder != self && holder != ProcessId::none && os::is_dead(holder, header)) {
        static_cast<void>(recover());
        return;
      }
    }
  }
  // Whether recovery has found a death that it could not repair.
  bool is_abandoned() const noexcept { return header->abandoned.load(relaxed) != 0; }

  BufferPool::Counters counters() const noexcept {
    BufferPool::Counters sum{};
    for (const ClientRecord& record : std::span(records, clients.count())) {
      sum.hits += record.hits.get();
      sum.reads += record.reads.get();
      sum.evictions += record.evictions.get();
      sum.retries += record.retries.get();
      sum.moves += record.moves.get();
      sum.eviction_writes += record.eviction_writes.get();
      sum.cleaner_writes += record.cleaner_writes.get();
      sum.checkpoint_writes += record.checkpoint_writes.get();
      sum.lock_waits += record.lock_waits.get();
      sum.io_waits += record.io_waits.get();
    }
    return sum;
  }

  BufferPool::Stats stats() const noexcept {
    BufferPool::Stats stats{};
    stats.buffers = static_cast<std::uint64_t>(active());
    stats.page_size = config.page_size;
    stats.max_clients = config.max_clients;
    stats.clients = clients.held();
    for (BufferId buffer = 0; buffer < buffers; ++buffer) {
      const Word state = descriptor(buffer).state();
      stats.used += (state & kValid) != 0;
      stats.dirty += (state & (kDirty | kWriting)) != 0;
      stats.hot += admits_hot_reader(state);
      stats.pins += state / kPin;
    }
    find_slot(clients, [&](PinSlot slot) { return stats.pins += slot.is_filled(), false; });
    const BufferPool::Counters sum = counters();
    stats.hits = sum.hits;
    stats.reads = sum.reads;
    stats.writes = sum.eviction_writes + sum.cleaner_writes + sum.checkpoint_writes;
    stats.evictions = sum.evictions;
    stats.retries = sum.retries;
    return stats;
  }

  Config config;
  BufferId buffers;                     // As it was created. Those from active() on are retired.
  std::uint32_t hot_after;              // The count of reads that makes a page hot,
  std::uint32_t move_after;             // and that which gives it a chance to move.
  std::uint32_t prediction_pause = 64;  // The gets after an eviction that predict no frames.
  Header* header;
  Entry* descriptors;
  std::byte* pages;
  HazardSlots clients;
  ClientRecord* records;
  BufferIo* io;
  std::byte* replacement;
  Control* control;
  Map map;

 private:
  // Each buffer has one mapping at most, so an insert never finds the table full.
  static typename Map::Config map_config(const Config& config) noexcept {
    return {config.buffers, config.max_clients, config.seed};
  }

  static std::uint32_t reads_to_heat(const Config& config) noexcept {
    static_assert(BufferPool::kNeverHot == kNoCount);
    const auto usual = std::min<std::size_t>(16 + config.max_clients, BufferPool::kMaxHotAfter);
    return config.hot_after != 0 ? config.hot_after : static_cast<std::uint32_t>(usual);
  }

  Shared(Memory memory, const Config& checked, const Layout& layout, const Map& table) noexcept
      : config(checked),
        buffers(static_cast<BufferId>(checked.buffers)),
        hot_after(Entry::kLockInWord ? reads_to_heat(checked) : kNoCount),
        move_after(Entry::kLockInWord && checked.buffers >= kFewestPredicted ? kMoveAfter
                                                                             : kNoCount),
        header(reinterpret_cast<Header*>(memory.data())),
        descriptors(reinterpret_cast<Entry*>(&memory[layout.descriptors])),
        pages(&memory[layout.pages]),
        clients(header->client_hint, &memory[sizeof(Header)],
                static_cast<std::uint32_t>(checked.max_clients)),
        records(reinterpret_cast<ClientRecord*>(&memory[layout.records])),
        io(reinterpret_cast<BufferIo*>(&memory[layout.io])),
        replacement(&memory[layout.replacement]),
        control(reinterpret_cast<Control*>(&memory[layout.control])),
        map(table) {}

  // Counts a pin that is about to leave its slot, and that nobody will ever give up.
  void pin_for_good(BufferId buffer) const noexcept {
    for (Word seen = has(buffer) ? descriptor(buffer).state() : 0; (seen & kSlotted) != 0;) {
      if (descriptor(buffer).replace(seen, seen + kPin)) {
        return;
      }
    }
  }

  std::size_t recover_clients() const noexcept {
    // Pin slots say what they hold, so they can be emptied. A client with holds may have a counted
    // lock under one of them, and a locked page must keep its buffer.
    const auto repair = [this](std::uint32_t client) {
      for (unsigned i = 0; i < HazardSlots::kHazards; ++i) {
        PinSlot slot(clients.hazard(client, i));
        if (records[client].holds.get() != 0) {
          pin_for_good(slot.buffer());
        }
        slot.empty();
      }
      records[client].holds.reset();
    };
    // A count in a descriptor names nobody, so a death with holds is final. It is recorded ahead of
    // the adoption: after that, a second recoverer would take the slot for a live client's.
    const auto notice = [this](std::uint32_t client, ProcessId dead) {
      if (records[client].holds.get() != 0 && clients.owner(client).holder() == dead) {
        header->abandoned.store(1, relaxed);
        fence(release);  // Pairs with the acquires in Counter::get() and Owner::holder().
      }
    };
    return clients.recover(repair, notice);
  }

  std::uint64_t salt_ = salt(config.seed);
};

}  // namespace bufmap::detail::pool
