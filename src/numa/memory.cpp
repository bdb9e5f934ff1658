// Memory policies. Every call's own result is checked: a container can allow the probe behind
// numa_available() and still deny the rest, and libnuma's convenience functions hide errors.
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/numa.hpp>

#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "memory/mapping.hpp"

namespace bufmap::numa {
namespace {

constexpr std::size_t kBatch = 512;          // The pages in one system call.
constexpr std::size_t kStripesPerNode = 32;  // Small memory gets narrower stripes, to have these.

Status failure() {
  if (errno == EPERM || errno == ENOSYS || errno == EACCES) {
    return Status::numa_unavailable;
  }
  return errno == ENOMEM ? Status::no_space : Status::system;
}

class NodeSet {
 public:
  // Linux reads one bit fewer than the length that it is given.
  static constexpr unsigned long kMaskBits = BUFMAP_NUMA_MAX_NODES + 1;

  // The nodes that this process may allocate from. Linux leaves out those without memory.
  static Result<NodeSet> allowed() {
    NodeSet set;
    if (get_mempolicy(nullptr, set.mask_, kMaskBits, nullptr, MPOL_F_MEMS_ALLOWED) != 0) {
      return failure();
    }
    return set;
  }

  Result<NodeSet> only(std::span<const std::uint32_t> nodes) const {
    NodeSet set;
    for (const std::uint32_t node : nodes) {
      if (!has(node)) {
        return Status::bad_node;
      }
      set.mask_[node / 64] |= 1UL << node % 64;
    }
    return set;
  }

  bool has(std::uint32_t node) const {
    return node < BUFMAP_NUMA_MAX_NODES && (mask_[node / 64] >> node % 64 & 1) != 0;
  }
  // The next member after `node`. The search wraps round, so the set must not be empty.
  std::uint32_t after(std::uint32_t node) const {
    do {
      node = (node + 1) % BUFMAP_NUMA_MAX_NODES;
    } while (!has(node));
    return node;
  }
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::uint32_t node = 0; node < BUFMAP_NUMA_MAX_NODES; ++node) {
      if (has(node)) {
        visit(node);
      }
    }
  }
  std::size_t size() const {
    std::size_t count = 0;
    for_each([&](std::uint32_t) { ++count; });
    return count;
  }
  const unsigned long* mask() const { return mask_; }

 private:
  unsigned long mask_[BUFMAP_NUMA_MAX_NODES / 64 + 1] = {};
};

// The whole pages that overlap some memory.
struct Pages {
  explicit Pages(std::span<const std::byte> memory) {
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    start = reinterpret_cast<std::byte*>(address - address % size);
    bytes = memory.empty() ? 0 : detail::align_up(address % size + memory.size(), size);
  }

  // Calls visit(addresses) for each batch, until it returns false.
  template <class Visit>
  bool for_each_batch(Visit visit) const {
    void* addresses[kBatch];
    for (std::size_t offset = 0; offset < bytes;) {
      std::size_t count = 0;
      for (; count < kBatch && offset < bytes; offset += size) {
        addresses[count++] = start + offset;
      }
      if (!visit(std::span(addresses, count))) {
        return false;
      }
    }
    return true;
  }

  std::size_t size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::byte* start;
  std::size_t bytes;
};

// The kernel reports and moves only the pages that the caller has mapped. The value is ignored, so
// a race with a writer is harmless.
__attribute__((no_sanitize("thread", "address"))) void touch(const void* page) {
  [[maybe_unused]] const char ignored = *static_cast<const volatile char*>(page);
}

// Binding more memory than the nodes hold would start the out-of-memory killer.
bool can_hold(const NodeSet& nodes, std::size_t bytes) {
  std::size_t total = 0;
  bool known = true;
  nodes.for_each([&](std::uint32_t node) {
    const long long size = numa_node_size64(static_cast<int>(node), nullptr);
    known = known && size >= 0;
    total += static_cast<std::size_t>(size);
  });
  return !known || bytes <= total;
}

// Linux moves a huge page whole, so a stripe must hold one. Large memory gets stripes of that size
// even where none is seen: smaps does not show a huge page that is mapped piece by piece.
std::size_t stripe_bytes(Memory memory, const NodeSet& nodes) {
  const std::size_t narrow = std::bit_floor(memory.size() / nodes.size() / kStripesPerNode);
  return std::max(detail::backing_of(memory).largest_page_bytes,
                  std::min(narrow, detail::transparent_huge_page_bytes()));
}

// How many bytes the fullest node has more than the emptiest.
Result<std::uint64_t> imbalance(Memory memory, const NodeSet& nodes) {
  const Result<Residence> residence = locate_memory(memory);
  if (!residence) {
    return residence.status();
  }
  std::uint64_t least = UINT64_MAX;
  std::uint64_t most = 0;
  nodes.for_each([&](std::uint32_t node) {
    least = std::min(least, residence->bytes_on_node[node]);
    most = std::max(most, residence->bytes_on_node[node]);
  });
  return most - least;
}

// Moves the stripes to the nodes in turn. If a node is full it goes on, and ends with no_space.
Status move_stripes(Memory memory, const NodeSet& nodes, std::size_t stripe) {
  Status result = Status::ok;
  for (std::uint32_t node = BUFMAP_NUMA_MAX_NODES - 1; !memory.empty();) {
    node = nodes.after(node);
    const std::size_t bytes =
        std::min(memory.size(), stripe - reinterpret_cast<std::uintptr_t>(memory.data()) % stripe);
    const bool moved = Pages(memory.first(bytes)).for_each_batch([&](std::span<void*> batch) {
      int targets[kBatch];
      int outcomes[kBatch];
      std::fill_n(targets, batch.size(), static_cast<int>(node));
      return move_pages(0, batch.size(), batch.data(), targets, outcomes, MPOL_MF_MOVE) >= 0;
    });
    result = moved ? result : failure();
    if (result != Status::ok && result != Status::no_space) {
      break;
    }
    memory = memory.subspan(bytes);
  }
  return result;
}

// Evens out the pages that exist. mbind() does not move a page that is already on one of the nodes,
// so memory that was allocated beforehand would stay where its creator ran. A node that it filled
// takes stripes only once others have left, so we repeat for as long as that helps.
Status spread(Memory memory, const NodeSet& nodes) {
  const std::size_t stripe = stripe_bytes(memory, nodes);
  for (std::uint64_t before = UINT64_MAX;;) {
    const Result<std::uint64_t> now = imbalance(memory, nodes);
    if (!now || *now < 2 * stripe) {
      return now.status();
    }
    if (*now >= before) {
      return Status::no_space;
    }
    before = *now;
    if (const Status status = move_stripes(memory, nodes, stripe); status != Status::no_space) {
      return status;
    }
  }
}

Status set_policy(Memory pages, int mode, const NodeSet& nodes, unsigned flags) {
  const long result =
      mbind(pages.data(), pages.size(), mode, nodes.mask(), NodeSet::kMaskBits, flags);
  return result == 0 ? Status::ok : failure();
}

}  // namespace

Status place_memory(Memory memory, MemoryPolicy policy,
                    std::span<const std::uint32_t> nodes) noexcept {
  if (memory.data() == nullptr) {
    return Status::null_argument;
  }
  const detail::Backing backing = detail::backing_of(memory);
  const Memory pages = backing.pages;  // mbind() refuses a part of a pooled huge page.
  if (policy == MemoryPolicy::first_touch && nodes.empty()) {
    return set_policy(pages, MPOL_PREFERRED, NodeSet(), 0);  // An empty set means the local node.
  }
  if (policy != MemoryPolicy::interleave && policy != MemoryPolicy::bind) {
    return Status::bad_option;
  }
  const Result<NodeSet> allowed = NodeSet::allowed();
  const Result<NodeSet> chosen = allowed && !nodes.empty() ? allowed->only(nodes) : allowed;
  if (!chosen) {
    return chosen.status();
  }
  if (!can_hold(*chosen, pages.size())) {
    return Status::no_space;
  }
  // The first mbind() places the pages that populate() allocates. The second moves the older ones.
  const int mode = policy == MemoryPolicy::bind ? MPOL_BIND : MPOL_INTERLEAVE;
  Status status = set_policy(pages, mode, *chosen, 0);
  if (status == Status::ok) {
    const Result<Residence> residence = locate_memory(pages);
    status = residence ? detail::populate(pages, residence->absent_bytes, backing.allocated_by)
                       : residence.status();
  }
  if (status == Status::ok) {
    status = set_policy(pages, mode, *chosen, MPOL_MF_MOVE);
  }
  return status == Status::ok && mode == MPOL_INTERLEAVE ? spread(pages, *chosen) : status;
}

Result<Residence> locate_memory(std::span<const std::byte> memory) noexcept {
  if (memory.data() == nullptr) {
    return Status::null_argument;
  }
  const Pages pages(memory);
  Residence residence{};
  const bool located = pages.for_each_batch([&](std::span<void*> batch) {
    unsigned char resident[kBatch];
    const Memory whole(static_cast<std::byte*>(batch.front()), batch.size() * pages.size);
    if (!detail::find_resident(whole, resident)) {
      errno = errno == ENOMEM ? EFAULT : errno;  // Here ENOMEM means an unmapped range.
      return false;
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if ((resident[i] & 1) != 0) {
        touch(batch[i]);
      }
    }
    int nodes[kBatch];
    if (move_pages(0, batch.size(), batch.data(), nullptr, nodes, 0) != 0) {
      return false;
    }
    for (const int node : std::span(nodes, batch.size())) {
      const bool present = node >= 0 && node < BUFMAP_NUMA_MAX_NODES;
      (present ? residence.bytes_on_node[node] : residence.absent_bytes) += pages.size;
    }
    return true;
  });
  return located ? Result<Residence>(residence) : failure();
}

}  // namespace bufmap::numa
