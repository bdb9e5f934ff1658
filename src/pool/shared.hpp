// A pool's shared memory: sizing, creating and opening it, and what needs no client.
//
// The benchmarks run the same code over PostgreSQL's designs, so a Design says what the parts are:
//   Map         the mapping, which has the interface of BareTable
//   MapClient   has that of BareClient
//   Descriptor  pool::Descriptor, or a derived class, which may seat pins in its own way
//   kHasHints   whether a get guesses its buffer, or always asks the mapping
#pragma once

#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/pool/locator.hpp>
#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/pool.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>

#include "pool/holders.hpp"
#include "pool/layout.hpp"

namespace bufmap::detail::pool {

// Where this process sees the parts of a pool. Sizes are private copies, checked once at opening.
template <class Design>
class Shared {
 public:
  using Config = pool::Config;
  using Map = typename Design::Map;
  using Descriptor = typename Design::Descriptor;

  // placement.hpp gives the reasons for these.
  static constexpr std::size_t kFewestPredicted = 32768;
  static constexpr std::uint64_t kPredictionPause = 512, kEndlessPause = std::uint64_t{1} << 62;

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
    if (config.host_bytes > BufferPool::kMaxHostBytes || config.host_bytes % 8 != 0) {
      return Status::bad_option;
    }
    return Version1Layout(config, *map_bytes, sizeof(Descriptor) + kLineBytes / 2);
  }
  // `config` is valid.
  static Layout plan(const Config& config, std::size_t pages_shift) noexcept {
    return {config, *outline(config), sizeof(Descriptor), *Map::bytes(map_config(config)),
            pages_shift};
  }

  static Result<std::size_t> bytes(const Config& config) noexcept {
    const Result<Version1Layout> sizes = outline(config);
    return sizes ? Result<std::size_t>(sizes->bytes) : sizes.status();
  }

  static Result<Shared> create(Memory memory, const Config& config) noexcept {
    const Result<Version1Layout> sizes = outline(config);
    if (const Status status = sizes ? check_memory(memory, sizes->bytes) : sizes.status();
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
      pool->control->tie.reset();
      fresh.stamp.seal(kFormat);
    }
    return pool;
  }

  // Builds all that follows the descriptors, but for the pages.
  static Result<Shared> build(Memory memory, const Config& config, const Layout& layout) noexcept {
    std::memset(&memory[layout.io], 0, layout.map - layout.io);
    clear_gaps(memory, layout);
    const Result<Map> table =
        Map::create(memory.subspan(layout.map, layout.map_bytes), map_config(config));
    if (!table) {
      return table.status();
    }
    const Shared pool(memory, config, layout, *table);
    pool.set_active(pool.buffers);
    return pool;
  }

  static void clear_gaps(Memory memory, const Layout& layout) noexcept {
    for (const Layout::Gap gap : layout.gaps) {
      std::ranges::fill(gap.in(memory), std::byte{0});
    }
  }

  // The configuration of a pool in any version. They are tried upward, as a conversion goes.
  static Result<Config> config_of(Memory memory) noexcept {
    Result<Header*> found = Status::layout_version;
    for (std::uint32_t version = 1;
         version <= kFormat.version && found.status() == Status::layout_version; ++version) {
      found = open_header<Header>(memory, {kFormat.magic, version});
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
    return memory.size() < sizes->bytes ? Result<Config>(Status::short_memory) : stored.config();
  }

  // A pool whose form is older than `oldest` gives Status::layout_version: see conversion.hpp. That
  // of version 2 will do for an observer, since only the holders and the gaps have changed.
  static Result<Shared> open(Memory memory, std::uint32_t oldest = kFormat.version) noexcept {
    const Result<Config> config = config_of(memory);
    if (!config) {
      return config.status();
    }
    const Header& found = *reinterpret_cast<const Header*>(memory.data());
    if (found.form() < oldest) {
      return Status::layout_version;
    }
    const Layout layout = plan(*config, found.pages_shift);
    const Result<Map> table = Map::open(memory.subspan(layout.map, layout.map_bytes));
    return table ? Result<Shared>(Shared(memory, *config, layout, *table)) : Status::corrupt;
  }

  BUFMAP_INLINE Descriptor& descriptor(BufferId buffer) const noexcept {
    return descriptors[static_cast<std::uint32_t>(buffer)];
  }
  BUFMAP_INLINE std::byte* page(BufferId buffer) const noexcept {
    return pages + std::size_t{static_cast<std::uint32_t>(buffer)} * config.page_size;
  }
  std::span<std::byte> host_bytes(BufferId buffer) const noexcept {
    return {host_ + static_cast<std::size_t>(buffer) * config.host_bytes, config.host_bytes};
  }
  // For whoever gives the buffer a new page.
  BUFMAP_INLINE void clear_host_bytes(BufferId buffer) const noexcept {
    if (config.host_bytes != 0) [[unlikely]] {
      zero_host_bytes(buffer);
    }
  }
  BUFMAP_INLINE bool has(BufferId buffer) const noexcept {
    return static_cast<std::uint32_t>(buffer) < static_cast<std::uint32_t>(buffers);
  }
  BUFMAP_INLINE Extent& extent(const Tag& tag) const noexcept {
    return extents_[Position::of_relation(tag) * extents_.size() >> 32];
  }
  // How many buffers are in service: at least one, even in damaged memory.
  BUFMAP_INLINE BufferId active() const noexcept {
    const std::uint32_t count = header->active.load(relaxed);
    if (count - 1 >= static_cast<std::uint32_t>(buffers)) [[unlikely]] {
      return buffers;
    }
    return static_cast<BufferId>(count);
  }
  // A shorter way to see that a count from active() still holds.
  BUFMAP_INLINE bool has_active(std::size_t count) const noexcept {
    return header->active.load(relaxed) == count;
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
  bool predicts() const noexcept { return prediction_pause != kEndlessPause; }
  Homes homes(const Key& key) const noexcept {
    return {key.tag(), header->block_stride.load(relaxed), static_cast<std::uint32_t>(active())};
  }
  // It equals the table's hash.
  BUFMAP_INLINE std::uint64_t hash(const Key& key) const noexcept {
    return detail::hash(key, salt_);
  }
  // Asks for the lines that evicting the page and loading another will write.
  BUFMAP_INLINE void prefetch_victim(BufferId buffer, const Key& key,
                                     std::uint64_t key_hash) const noexcept {
    prefetch_for_write(page(buffer));
    prefetch_for_write(&hints.set_of(Position(key.tag())));
    prefetch_bucket(key_hash);
  }
  BUFMAP_INLINE void prefetch_bucket(std::uint64_t key_hash) const noexcept {
    map.prefetch(key_hash);
  }
  Locator locator(ClientRecord& record, std::uint8_t most_usage) const noexcept {
    constexpr std::uint64_t kNoGeneration = ~std::uint64_t{0};
    const ProcessState& process = process_state();
    const std::uint64_t quick = tsan::running() ? kNoGeneration : process.generation.load(relaxed);
    Locator made{.process = &process,
                 .quick_generation = quick,
                 .small_generation = predicts() ? kNoGeneration : quick,
                 .hints = hints,
                 .descriptors = reinterpret_cast<std::byte*>(descriptors),
                 .pages = pages,
                 .page_size = config.page_size,
                 .hits = &record.hits.word(),
                 .most_usage = most_usage,
                 .shared_stride = &header->block_stride,
                 .shared_active = &header->active,
                 .buffers = config.buffers};
    made.read_size();
    made.pause_prediction(predicts() ? 0 : kEndlessPause);
    return made;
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
    sum.abandoned = is_abandoned();
    return sum;
  }

  // These three show an observer the holders. It sees none in a pool that is not yet converted.
  struct HolderCount {
    std::uint32_t pins, readers;
  };
  HolderCount count_holders(BufferId buffer) const noexcept {
    if (header->form() != kFormat.version) {
      return {};
    }
    const Descriptor& held = descriptor(buffer);
    HolderCount count{};
    const Word state = held.state();
    const auto writer = (state & kWriter) != 0 ? static_cast<std::uint32_t>(state / kWriterUnit) - 1
                                               : Holders::kNobody;
    bool writer_has_pin = writer < clients.count() && overflow.bits(writer, buffer) != 0;
    for (unsigned i = 0; i < kSeats; ++i) {
      const std::uint32_t seat = held.seat(i);
      count.pins += seat != 0;
      count.readers += seat % 2;
      writer_has_pin |= seat != 0 && seat >> 1 == writer + 1;
    }
    count.pins += (state & kWriter) != 0 && !writer_has_pin;
    return count;
  }
  // It leaves out a writer's slot, since count_holders() has counted its kWriter as a pin.
  template <class Visit>
  void for_each_slot(Visit visit) const noexcept {
    clients.for_each_active([&](std::uint32_t client) {
      for (const Slot& slot : slots_of(clients, client)) {
        if (const PinName name{HazardSlots::read(slot)}; name.place() == kInSlot &&
                                                         header->form() == kFormat.version &&
                                                         name.mode() != LockMode::exclusive) {
          visit(name);
        }
      }
    });
  }
  // For each client that has pins there.
  template <class Visit>
  void for_each_in_overflow(Visit visit) const noexcept {
    const std::uint32_t end = header->form() == kFormat.version ? overflow.clients() : 0;
    for (std::uint32_t client = 0; client < end; ++client) {
      if (overflow.pins(client) != 0) {
        visit(client);
      }
    }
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
      stats.dirty += (state & kUnwritten) != 0;
      stats.hot += (state & (kHot | kWriter)) == kHot;
      stats.pins += count_holders(buffer).pins;
    }
    for_each_slot([&](PinName) { ++stats.pins; });
    for_each_in_overflow([&](std::uint32_t client) { stats.pins += overflow.pins(client); });
    const BufferPool::Counters sum = counters();
    stats.hits = sum.hits;
    stats.reads = sum.reads;
    stats.writes = sum.eviction_writes + sum.cleaner_writes + sum.checkpoint_writes;
    stats.evictions = sum.evictions;
    stats.retries = sum.retries;
    return stats;
  }

  Config config;
  BufferId buffers;                // As it was created. Those from active() on are retired.
  std::uint32_t hot_after;         // The count of reads that makes a page hot.
  std::uint8_t move_after = 3;     // The hits that give it a chance to move.
  std::uint64_t prediction_pause;  // The hits after an eviction that predict no frames.
  Header* header;
  Descriptor* descriptors;
  std::byte* pages;
  HazardSlots clients;
  ClientRecord* records;
  BufferIo* io;
  std::byte* replacement;
  Control* control;
  DirtySet dirty;
  Hints hints;
  Map map;
  Overflow overflow;

 private:
  static constexpr bool kPredicts = Design::kHasHints && sizeof(Descriptor) == kDescriptorBytes;

  // Each buffer has one mapping at most, so an insert never finds the table full.
  static typename Map::Config map_config(const Config& config) noexcept {
    return {config.buffers, config.max_clients, config.seed};
  }

  static std::uint32_t reads_to_heat(const Config& config) noexcept {
    const auto usual = std::min<std::size_t>(16 + config.max_clients, BufferPool::kMaxHotAfter);
    return config.hot_after != 0 ? config.hot_after : static_cast<std::uint32_t>(usual);
  }

  Shared(Memory memory, const Config& checked, const Layout& layout, const Map& table) noexcept
      : config(checked),
        buffers(static_cast<BufferId>(checked.buffers)),
        hot_after(reads_to_heat(checked)),
        prediction_pause(kPredicts && checked.buffers >= kFewestPredicted ? kPredictionPause
                                                                          : kEndlessPause),
        header(reinterpret_cast<Header*>(memory.data())),
        descriptors(reinterpret_cast<Descriptor*>(&memory[layout.descriptors])),
        pages(&memory[layout.pages]),
        clients(header->client_hint, &memory[sizeof(Header)],
                static_cast<std::uint32_t>(checked.max_clients)),
        records(reinterpret_cast<ClientRecord*>(&memory[layout.records])),
        io(reinterpret_cast<BufferIo*>(&memory[layout.io])),
        replacement(&memory[layout.replacement]),
        control(reinterpret_cast<Control*>(&memory[layout.control])),
        dirty(&memory[layout.dirty], checked.buffers),
        hints(reinterpret_cast<Hints::Set*>(&memory[layout.hints]), layout.hint_sets,
              checked.buffers),
        map(table),
        overflow(*this, layout.left[0].in(memory), layout.left[1].in(memory)),
        extents_(reinterpret_cast<Extent*>(&memory[layout.extents]), layout.extent_count),
        host_(memory.data() + layout.host) {}

  [[gnu::noinline]] void zero_host_bytes(BufferId buffer) const noexcept {
    std::ranges::fill(host_bytes(buffer), std::byte{0});
  }

  std::span<Extent> extents_;
  std::byte* host_;
  std::uint64_t salt_ = salt(config.seed);
};

}  // namespace bufmap::detail::pool
