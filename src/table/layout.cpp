// Sizing, creating and opening a table.
#include "table/layout.hpp"

#include <bufmap/table.hpp>

#include <algorithm>

#include "memory/mapping.hpp"
#include "table/bare_table.hpp"
#include "table/client_record.hpp"

namespace bufmap {
namespace detail {
namespace {

static_assert(Placeable<Table>);
static_assert(Table::kMaxClients <= HazardSlots::kMaxSlots);
static_assert(Table::kMaxClients <= std::size_t{1} << State::kClientBits);

constexpr bool is_bare(Format format) { return format.version == kBareTableFormat.version; }

constinit HintArray::Flag no_hints{0};

struct Layout {
  // Two nodes an entry keep most entries at home. A small table with many clients needs more, so
  // that a node is still free at capacity when every client holds all the garbage it can.
  constexpr Layout(const Table::Config& config, Format format)
      : nodes(config.capacity + std::max(config.capacity, kGarbagePerClient * config.max_clients)),
        records_at(sizeof(TableHeader) + HazardSlots::bytes(config.max_clients)),
        buckets_at(records_at + config.max_clients * sizeof(TableClientRecord)),
        hint_bytes(is_bare(format) ? 0 : HintArray::bytes(config.capacity)) {}

  constexpr std::size_t buckets() const { return (nodes + kBucketNodes - 1) / kBucketNodes; }
  constexpr std::size_t hints_at() const { return buckets_at + buckets() * sizeof(Bucket); }
  constexpr std::size_t bytes() const { return hints_at() + hint_bytes; }

  std::size_t nodes;
  std::size_t records_at;
  std::size_t buckets_at;
  std::size_t hint_bytes;
};

static_assert(Layout({Table::kMaxCapacity, Table::kMaxClients}, kTableFormat).buckets() *
                  kBucketNodes <=
              kLinkMask);

std::uint64_t checksum(const Table::Config& config) {
  return hash(Key{config.seed, config.capacity, static_cast<std::uint32_t>(config.max_clients)},
              salt(0));
}

TableView view_of(Memory memory, const Table::Config& config, Format format) {
  const Layout layout(config, format);
  std::byte* base = memory.data();
  auto* header = reinterpret_cast<TableHeader*>(base);
  return {.buckets = reinterpret_cast<Bucket*>(base + layout.buckets_at),
          .bucket_count = layout.buckets(),
          .salt = salt(config.seed),
          .chain = ChainField(layout.buckets() * kBucketNodes),
          .hints = layout.hint_bytes != 0
                       ? HintArray(header->hints_in_use, base + layout.hints_at(), config.capacity)
                       : HintArray(no_hints),
          .brings_home = !is_bare(format),
          .capacity = config.capacity,
          .header = header,
          .records = reinterpret_cast<TableClientRecord*>(base + layout.records_at),
          .clients = {header->free_slot, base + sizeof(TableHeader),
                      static_cast<std::uint32_t>(config.max_clients)}};
}

Result<std::size_t> table_bytes(const Table::Config& config, Format format) {
  constexpr std::size_t kMostUnits = SIZE_MAX / kLineBytes;
  if (config.capacity > kMostUnits || config.max_clients > kMostUnits) {
    return Status::size_overflow;
  }
  if (config.capacity == 0 || config.capacity > Table::kMaxCapacity) {
    return Status::bad_capacity;
  }
  if (config.max_clients == 0 || config.max_clients > Table::kMaxClients) {
    return Status::bad_max_clients;
  }
  return Layout(config, format).bytes();
}

// Zeros are an empty table in all but its header.
TableView write_header(Memory memory, const Table::Config& config, Format format) {
  const TableView view = view_of(memory, config, format);
  view.header->capacity = config.capacity;
  view.header->max_clients = config.max_clients;
  view.header->seed = config.seed;
  view.header->checksum = checksum(config);
  view.header->hints_in_use.store(1, relaxed);
  view.header->stamp.seal(format);
  return view;
}

Result<TableView> create_table(Memory memory, const Table::Config& config, Format format) {
  const auto header = clear_for<TableHeader>(memory, table_bytes(config, format));
  return header ? Result<TableView>(write_header(memory, config, format)) : header.status();
}

Result<TableView> open_table(Memory memory, Format format) {
  const auto header = open_header<TableHeader>(memory, format);
  if (!header) {
    return header.status();
  }
  const Table::Config config{(*header)->capacity, (*header)->max_clients, (*header)->seed};
  if ((*header)->checksum != checksum(config)) {
    return Status::corrupt;
  }
  const Status status = check_stored(memory, table_bytes(config, format));
  return status == Status::ok ? Result<TableView>(view_of(memory, config, format)) : status;
}

}  // namespace

Result<std::size_t> BareTable::bytes(const Config& config) noexcept {
  return table_bytes(config, kBareTableFormat);
}

Result<BareTable> BareTable::create(Memory memory, const Config& config) noexcept {
  const Result<TableView> view = create_table(memory, config, kBareTableFormat);
  return view ? Result<BareTable>(BareTable(*view)) : view.status();
}

Result<BareTable> BareTable::open(Memory memory) noexcept {
  const Result<TableView> view = open_table(memory, kBareTableFormat);
  return view ? Result<BareTable>(BareTable(*view)) : view.status();
}

}  // namespace detail

Result<std::size_t> Table::bytes(const Config& config) noexcept {
  return detail::table_bytes(config, detail::kTableFormat);
}

Result<Table> Table::create(Memory memory, const Config& config) noexcept {
  const auto view = detail::create_table(memory, config, detail::kTableFormat);
  return view ? Result<Table>(Table(*view)) : view.status();
}

// create() names what is wrong with the arguments, and clears memory that has plainly been used.
Result<Table> Table::create_in_zeros(Memory memory, const Config& config) noexcept {
  const Result<std::size_t> needed = bytes(config);
  if (!needed || detail::check_memory(memory, *needed) != Status::ok ||
      std::ranges::any_of(memory.first(sizeof(detail::TableHeader)),
                          [](std::byte byte) { return byte != std::byte{0}; })) {
    return create(memory, config);
  }
  // The hash scatters entries, so each of the first inserts would fault in a page of buckets. They
  // still do if this fails. The hints can wait, since those of consecutive blocks share a page.
  (void)detail::populate(memory.first(detail::Layout(config, detail::kTableFormat).hints_at()));
  return Table(detail::write_header(memory, config, detail::kTableFormat));
}

Result<Table> Table::open(Memory memory) noexcept {
  auto view = detail::open_table(memory, detail::kTableFormat);
  if (view.status() == Status::layout_version) {
    view = detail::open_table(memory, detail::kBareTableFormat);
  }
  return view ? Result<Table>(Table(*view)) : view.status();
}

}  // namespace bufmap
