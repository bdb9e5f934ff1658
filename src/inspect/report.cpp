#include "inspect/report.hpp"

#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/table.hpp>

#include <iomanip>
#include <map>
#include <vector>

#include "os/process/identity.hpp"
#include "table/layout.hpp"

namespace bufmap::inspect {
namespace {

std::ostream& field(std::ostream& out, const char* name) {
  return out << "  " << std::left << std::setw(16) << name;
}

// A process with several slots gets one line.
void list_clients(const detail::ClientSlots& clients, std::ostream& out) {
  std::map<detail::ProcessId, std::size_t> held;
  for (std::uint32_t slot = 0; slot < clients.count(); ++slot) {
    ++held[clients.owner(slot).holder()];
  }
  held.erase(detail::ProcessId::none);
  for (const auto& [process, count] : held) {
    const detail::Identity identity(process);
    constexpr const char* kStates[] = {"alive", "dead", "cannot be judged from here"};
    field(out, "") << "pid " << identity.pid() << ": " << count
                   << (count == 1 ? " slot, " : " slots, ")
                   << kStates[static_cast<int>(detail::liveness(process, &clients.owner(0)))]
                   << " (process id " << identity.name() << ")\n";
  }
}

Status report_end(bool ended, std::ostream& out) {
  if (ended) {
    field(out, "ENDED") << message(Status::client_died) << '\n';
  }
  return ended ? Status::client_died : Status::ok;
}

Status describe(const Table& table, Memory memory, std::ostream& out) {
  const Table::Stats stats = table.stats();
  field(out, "entries") << stats.size << " of " << stats.capacity << ", " << stats.overflowed
                        << " outside their bucket\n";
  field(out, "buckets") << stats.buckets << ", the longest with " << stats.longest_chain << '\n';
  field(out, "by entries");
  for (std::size_t length = 0; length < BUFMAP_TABLE_CHAIN_LENGTHS; ++length) {
    if (length <= stats.longest_chain) {
      out << (length == 0 ? "" : ", ") << length
          << (length + 1 < BUFMAP_TABLE_CHAIN_LENGTHS ? ": " : "+: ")
          << stats.chain_lengths[length];
    }
  }
  out << '\n';
  field(out, "retired nodes") << stats.retired << " of at most " << stats.retired_limit << '\n';
  field(out, "retries") << stats.retries << '\n';
  field(out, "clients") << stats.clients << " of " << stats.max_clients << '\n';
  list_clients(detail::HazardSlots(reinterpret_cast<detail::TableHeader*>(memory.data())->free_slot,
                                   memory.data() + sizeof(detail::TableHeader),
                                   static_cast<std::uint32_t>(stats.max_clients)),
               out);
  const char* problem = "";
  const Status status = table.check(&problem);
  field(out, "invariants") << (status == Status::ok ? "hold" : "BROKEN: ")
                           << (status == Status::ok ? "" : problem) << '\n';
  return status;
}

Status describe(const HazardDomain& domain, Memory /*memory*/, std::ostream& out) {
  field(out, "client slots") << domain.config().max_clients << '\n';
  field(out, "retired objects") << domain.retired() << '\n';
  return Status::ok;
}

Status describe(const Heap& heap, Memory /*memory*/, std::ostream& out) {
  const Heap::Stats stats = heap.stats();
  field(out, "allocated") << stats.allocated_bytes << " of " << stats.capacity << " bytes, in "
                          << stats.blocks << " blocks\n";
  field(out, "free") << stats.free_bytes << " bytes, " << stats.largest_free_bytes
                     << " in one piece\n";
  field(out, "lost or moving") << stats.lost_bytes << " bytes\n";
  return Status::ok;
}

Status describe(const BufferPool& pool, Memory /*memory*/, std::ostream& out) {
  const BufferPool::Stats stats = pool.stats();
  field(out, "buffers") << stats.used << " of " << stats.buffers << " used, " << stats.dirty
                        << " dirty, " << stats.page_size << " bytes each\n";
  field(out, "traffic") << stats.hits << " hits, " << stats.reads << " reads, " << stats.writes
                        << " writes, " << stats.evictions << " evictions\n";
  field(out, "clients") << stats.clients << " of " << stats.max_clients << ", with " << stats.pins
                        << " pins\n";
  if (const Result<BufferPool::Counters> counters = pool.counters()) {
    field(out, "written by") << "evictors " << counters->eviction_writes << ", cleaners "
                             << counters->cleaner_writes << ", checkpoints "
                             << counters->checkpoint_writes << '\n';
    field(out, "waits") << counters->lock_waits << " for locks, " << counters->io_waits
                        << " for I/O\n";
    return report_end(counters->abandoned != 0, out);
  }
  field(out, "layout") << "an earlier version, which the next client converts\n";
  return Status::ok;
}

Status describe(const ProcArray& array, Memory /*memory*/, std::ostream& out) {
  field(out, "client slots") << array.config().max_clients << '\n';
  field(out, "xids") << "next " << array.next_xid() << ", last horizon "
                     << array.cached_oldest_xmin() << '\n';
  return report_end(array.check() != Status::ok, out);
}

// One line a page, with tabs between the columns.
Status list_pages(const BufferPool& pool, std::ostream& out) {
  constexpr std::pair<unsigned, const char*> kFlags[] = {{BUFMAP_PAGE_DIRTY, "dirty"},
                                                         {BUFMAP_PAGE_WRITING, "writing"},
                                                         {BUFMAP_PAGE_EXCLUSIVE, "exclusive"},
                                                         {BUFMAP_PAGE_HOT, "hot"}};
  out << "buffer\ttablespace\tdatabase\trelation\tfork\tblock\tpins\treaders\tstate\n";
  std::vector<BufferPool::CachedPage> pages(4096);
  for (BufferId first = 0;;) {
    const Result<std::size_t> count = pool.list(first, pages);
    if (!count || *count == 0) {
      return count.status();
    }
    for (const BufferPool::CachedPage& page : std::span(pages).first(*count)) {
      out << page.buffer << '\t' << page.tag.tablespace << '\t' << page.tag.database << '\t'
          << page.tag.relation << '\t' << page.tag.fork << '\t' << page.tag.block << '\t'
          << page.pins << '\t' << page.readers << '\t' << (page.flags == 0 ? "clean" : "");
      const char* separator = "";
      for (const auto& [flag, name] : kFlags) {
        if ((page.flags & flag) != 0) {
          out << std::exchange(separator, ",") << name;
        }
      }
      out << '\n';
      first = page.buffer + 1;
    }
  }
}

// False if the memory holds no T.
template <Placeable T>
bool describe_as(const char* kind, Memory memory, std::ostream& out, Status& status) {
  const Result<T> structure = T::open(memory);
  if (structure.status() == Status::foreign_memory || structure.status() == Status::short_memory) {
    return false;
  }
  field(out, "holds") << kind << '\n';
  status = structure ? describe(*structure, memory, out) : structure.status();
  if (!structure) {
    field(out, "UNREADABLE") << message(status) << '\n';
  }
  return true;
}

Status describe(const Region& region, const Segment& segment, bool pages, std::ostream& out) {
  out << "\nregion \"" << region.name << "\": " << region.bytes << " bytes";
  if (region.memory == nullptr) {
    out << ", unfinished\n";
    return Status::ok;
  }
  const Memory memory(static_cast<std::byte*>(region.memory), region.bytes);
  out << " at offset " << memory.data() - segment.memory().data() << '\n';
  Status status = Status::ok;
  static_cast<void>(describe_as<Table>("a table", memory, out, status) ||
                    describe_as<HazardDomain>("a hazard domain", memory, out, status) ||
                    describe_as<Heap>("a heap", memory, out, status) ||
                    describe_as<BufferPool>("a buffer pool", memory, out, status) ||
                    describe_as<ProcArray>("a proc array", memory, out, status));
  const Result<BufferPool> pool = BufferPool::open(memory);
  const Status listed = pages && pool ? list_pages(*pool, out) : Status::ok;
  return status != Status::ok ? status : listed;
}

}  // namespace

Status report(const Segment& segment, const Request& request, std::ostream& out) {
  const std::string& only = request.region;
  std::vector<Region> regions(BUFMAP_SEGMENT_MAX_REGIONS);
  const Result<std::size_t> count = segment.list(regions);
  const Result<Segment::Stats> stats = count ? segment.stats() : count.status();
  if (!stats) {
    return stats.status();
  }
  regions.resize(*count);
  std::erase_if(regions,
                [&](const Region& region) { return !only.empty() && region.name != only; });
  if (!only.empty() && regions.empty()) {
    return Status::not_found;
  }
  out << "segment: " << stats->bytes << " bytes\n";
  field(out, "regions") << *count << " of " << stats->max_regions << '\n';
  field(out, "room left") << stats->available << " of " << stats->capacity << " bytes\n";
  Status first_problem = Status::ok;
  for (const Region& region : regions) {
    const Status status = describe(region, segment, request.pages, out);
    first_problem = first_problem != Status::ok ? first_problem : status;
  }
  return first_problem;
}

}  // namespace bufmap::inspect
