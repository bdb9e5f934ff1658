#include "memory/mapping.hpp"

#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/segment.hpp>

#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string_view>

#include "memory/cgroup.hpp"
#include "os/errors.hpp"
#include "os/mix.hpp"
#include "os/process/shared_file.hpp"
#include "os/procfs.hpp"

namespace bufmap::detail {
namespace {

// Kernels give EINVAL for the first two before 5.14, and for the last before 6.1.
constexpr int kAdvisePopulateRead = 22, kAdvisePopulateWrite = 23, kAdviseCollapse = 25;

constinit std::atomic<bool> dumps_pages{false};

std::optional<std::size_t> meminfo(std::string_view key) {
  const std::optional<std::size_t> kibibytes = procfs::number("/proc/meminfo", key);
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

// An aligned address that was free a moment ago, as a hint. The kernel aligns shared mappings for
// transparent huge pages only where the system enables them for everybody.
void* huge_aligned_hint(std::size_t bytes) {
  const std::size_t huge = transparent_huge_page_bytes();
  const std::size_t padded = bytes + huge;
  void* probe = mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) {
    return nullptr;
  }
  munmap(probe, padded);
  return reinterpret_cast<void*>(align_up(reinterpret_cast<std::uintptr_t>(probe), huge));
}

Result<Mapping> map(int descriptor, std::size_t bytes, int flags, const MapOptions& options) {
  const bool huge = options.huge_pages;
  const int access = options.read_only ? PROT_READ : PROT_READ | PROT_WRITE;
  flags |= options.shared ? MAP_SHARED : MAP_PRIVATE;
  void* data = mmap(huge ? huge_aligned_hint(bytes) : nullptr, bytes, access, flags, descriptor, 0);
  if (data == MAP_FAILED) {
    return status_of(errno);
  }
  // A file's huge pages are mapped whole with no advice. With it, the kernel might make more of
  // them over the holes that the file's creator wanted.
  if (!huge || !options.no_extra_memory || descriptor < 0) {
    madvise(data, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }
  return Mapping({static_cast<std::byte*>(data), bytes});
}

// mmap only sets pool pages aside. Cgroups and cpusets have their say when a page is first touched,
// and refuse with SIGBUS. So we allocate now: every page, or with `first_touch` the header's.
Result<Mapping> map_pooled(std::size_t bytes, const MapOptions& options) {
  const std::size_t huge = meminfo("Hugepagesize:").value_or(page_bytes());
  Result<Mapping> mapping = map(-1, align_up(bytes, huge), MAP_ANONYMOUS | MAP_HUGETLB, options);
  if (!mapping) {
    return Status::no_huge_pages;
  }
  const Memory memory = mapping->memory();
  const Status status = memory.size() <= cgroup::huge_page_room(huge)
                            ? populate(options.first_touch ? memory.first(huge) : memory)
                            : Status::no_space;
  return status == Status::ok ? std::move(mapping) : status;
}

// How much of its `absent` bytes `memory` would take from RAM and swap. Pooled huge pages have left
// those already, as have the pages that tmpfs has reserved. A disk file's pages can be reclaimed.
std::size_t unreserved_bytes(Memory memory, std::size_t absent) {
  const int descriptor = shared_file_descriptor(memory.data());
  struct stat info {};
  struct statfs system {};
  if (descriptor < 0 || fstat(descriptor, &info) != 0 || fstatfs(descriptor, &system) != 0) {
    return backing_of(memory).pooled ? 0 : absent;
  }
  const off_t holes = system.f_type == TMPFS_MAGIC ? info.st_size - info.st_blocks * 512 : 0;
  return std::min(absent, static_cast<std::size_t>(std::max<off_t>(holes, 0)));
}

// Has the kernel touch a page, since it gets EFAULT where we would get SIGBUS. One call compares
// the first word, and the other atomically adds zero to it.
bool touch_in_kernel(std::byte* page, Fault fault) {
  std::uint32_t unused = 0;
  const long result =
      fault == Fault::read
          ? syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, &unused, 0)
          : syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, page,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
  return result >= 0 || (errno != EFAULT && errno != ENOMEM);
}

Memory between(std::uintptr_t begin, std::uintptr_t end) {
  return {reinterpret_cast<std::byte*>(begin), end - begin};
}

Memory pages_overlapping(Memory memory) {
  const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uintptr_t start = begin - begin % page_bytes();
  return between(start, memory.empty() ? start : align_up(begin + memory.size(), page_bytes()));
}

Memory pages_within(Memory memory, std::size_t page) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uintptr_t begin = align_up(address, page);
  return between(begin, std::max(begin, (address + memory.size()) / page * page));
}

bool can_allocate(Memory memory, std::size_t absent) {
  return fits_in_memory(absent) || fits_in_memory(unreserved_bytes(memory, absent));
}

Status fault_in(Memory memory, Fault fault) {
  const Memory pages = pages_overlapping(memory);
  const int advice = fault == Fault::read ? kAdvisePopulateRead : kAdvisePopulateWrite;
  if (madvise(pages.data(), pages.size(), advice) == 0) {
    return Status::ok;
  }
  if (errno != EINVAL) {
    return errno == EFAULT ? Status::no_space : status_of(errno);  // EFAULT stands for the SIGBUS.
  }
  for (std::size_t offset = 0; offset < pages.size(); offset += page_bytes()) {
    if (!touch_in_kernel(&pages[offset], fault)) {
      return Status::no_space;
    }
  }
  return Status::ok;
}

}  // namespace

Mapping::~Mapping() {
  if (!memory_.empty()) {
    unregister_shared_file(memory_);
    munmap(memory_.data(), memory_.size());
  }
}

std::size_t transparent_huge_page_bytes() {
  static constinit std::atomic<std::size_t> known{0};  // It is fixed at boot.
  if (known == 0) {
    known = procfs::number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size").value_or(0);
  }
  return std::max(known.load(), page_bytes());
}

bool allows_transparent_huge_pages() {
  bool allowed = false;
  procfs::for_each_line("/sys/kernel/mm/transparent_hugepage/enabled", [&](const char* line) {
    allowed = std::strstr(line, "[never]") == nullptr;
  });
  return allowed;
}

bool fits_in_memory(std::size_t bytes) {
  const std::optional<std::size_t> available = meminfo("MemAvailable:");
  if (!available || bytes == 0) {
    return true;
  }
  // The kernel's tables take up to 0.5% more, and the process needs a little in order to go on.
  const std::size_t swap = meminfo("SwapFree:").value_or(0);
  return bytes <= *available + swap &&
         bytes + bytes / 128 + (std::size_t{1} << 20) <= cgroup::memory_room(swap);
}

Result<Mapping> map_anonymous(std::size_t bytes, const MapOptions& options) {
  if (options.huge_pages && !options.no_extra_memory) {
    if (Result<Mapping> pooled = options.shared ? map_pooled(bytes, options) : Status::bad_option;
        pooled || options.reserved_huge_pages) {
      return pooled;
    }
    bytes = align_up(bytes, transparent_huge_page_bytes());
  }
  if (!options.first_touch && !fits_in_memory(bytes)) {
    return Status::no_space;
  }
  Result<Mapping> mapping = map(-1, bytes, MAP_ANONYMOUS, options);
  if (mapping && !options.first_touch) {
    if (options.huge_pages) {
      fill_with_transparent_huge_pages(mapping->memory());
    }
    volatile std::byte* data = mapping->memory().data();
    for (std::size_t offset = 0, step = page_bytes(); offset < bytes; offset += step) {
      data[offset] = std::byte{0};
    }
  }
  return mapping;
}

Result<Mapping> map_file(int descriptor, std::size_t bytes, const MapOptions& options) {
  Result<Mapping> mapping = map(descriptor, bytes, 0, options);
  if (mapping) {
    register_shared_file(mapping->memory(), descriptor);
  }
  return mapping;
}

void collapse(Memory memory) { madvise(memory.data(), memory.size(), kAdviseCollapse); }

// A collapse needs one small page in each huge one, and puts the huge page on that one's node. An
// interleaving policy picks nodes by offset, so a fixed offset would put them all on one node.
void fill_with_transparent_huge_pages(Memory memory) {
  const std::size_t huge = transparent_huge_page_bytes(), page = page_bytes();
  const Memory whole = pages_within(memory, huge);
  std::size_t seeded = 0;
  for (; seeded < whole.size(); seeded += huge) {
    const std::size_t offset = mix(0, seeded) % (huge / page) * page;
    if (madvise(&whole[seeded + offset], page, kAdvisePopulateWrite) != 0) {
      break;
    }
  }
  collapse(whole.first(seeded));
}

Status discard(Memory memory) {
  const auto advise = [&](int advice, std::size_t page) {
    const Memory pages = pages_within(memory, page);
    return pages.empty() ? 0 : madvise(pages.data(), pages.size(), advice);
  };
  // The host may have given us private memory, for which this call gives EINVAL, or EACCES if it
  // has a file. Pooled huge pages always have one.
  if (advise(MADV_REMOVE, page_bytes()) == 0) {
    return Status::ok;
  }
  if (errno != EINVAL && errno != EACCES) {
    return status_of(errno);
  }
  const std::size_t page = errno == EACCES ? backing_of(memory).largest_page_bytes : page_bytes();
  return status_of_call(advise(MADV_DONTNEED, page));
}

// Anonymous memory and a tmpfs without a size have no quota, and a hole in a disk's file needs
// none.
bool is_backed_by_quota(Memory memory) {
  const auto has_quota = [](const struct statfs& system) {
    return (system.f_type == TMPFS_MAGIC && system.f_blocks != 0) ||
           static_cast<std::uint32_t>(system.f_type) == HUGETLBFS_MAGIC;
  };
  struct statfs system {};
  if (const int descriptor = shared_file_descriptor(memory.data()); descriptor >= 0) {
    return fstatfs(descriptor, &system) != 0 || has_quota(system);
  }
  const Backing backing = backing_of(memory);
  return backing.pooled || (backing.has_file && backing.allocated_by == Fault::read);
}

// The advice splits the mapping, so the ends of a large one keep their transparent huge pages
// whole.
// It does not save errno, which would cost a forked child two page faults.
void leave_out_of_dumps(Memory pages) {
  const auto advise = [&](std::size_t page) {
    const Memory whole = pages_within(pages, page);
    return madvise(whole.data(), whole.size(), dumps_pages ? MADV_DODUMP : MADV_DONTDUMP) == 0;
  };
  const std::size_t huge = pages.size() >= 4 << 20 ? transparent_huge_page_bytes() : page_bytes();
  if (!advise(pages.size() >= 4 * huge ? huge : page_bytes()) && errno == EINVAL) {
    advise(backing_of(pages).largest_page_bytes);
  }
}

bool find_resident(Memory pages, unsigned char* resident) {
  if (mincore(pages.data(), pages.size(), resident) != 0) {
    return false;
  }
  const int descriptor = shared_file_descriptor(pages.data());
  struct stat info {};
  if (descriptor < 0 || fstat(descriptor, &info) != 0 || info.st_uid == geteuid()) {
    return true;
  }
  const off_t first = pages.data() - shared_file_start(pages.data());
  const auto page = static_cast<off_t>(page_bytes());
  for (off_t at = first, data = -1; at < first + std::ssize(pages); at += page, ++resident) {
    data = data < at ? lseek(descriptor, at, SEEK_DATA) : data;
    data = data < 0 ? first + std::ssize(pages) : data;
    *resident = data < at + page ? *resident : 0;
  }
  return true;
}

// The kernel refuses the huge pages where the mapping was advised against them.
Status refill(Memory memory) {
  if (!can_allocate(memory, memory.size())) {
    return Status::no_space;
  }
  if (allows_transparent_huge_pages()) {
    fill_with_transparent_huge_pages(memory);
  }
  return fault_in(memory, Fault::write);
}

Status populate(Memory memory, std::size_t absent, Fault fault) {
  return can_allocate(memory, absent) ? fault_in(memory, fault) : Status::no_space;
}

Backing backing_of(Memory memory) {
  const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uintptr_t end = begin + memory.size();
  Backing backing{pages_overlapping(memory), page_bytes(), 0, false, false, Fault::read};
  std::uintptr_t from = 0, to = 0;  // The overlap between `memory` and the mapping being read.
  std::size_t uncounted = 0;        // How much of that is not yet known to be in huge pages.
  const auto count_huge = [&](std::size_t bytes, std::size_t page) {
    bytes = std::min(bytes, uncounted);
    backing.huge_bytes += bytes;
    uncounted -= bytes;
    backing.largest_page_bytes = std::max(backing.largest_page_bytes, page);
  };
  procfs::for_each_line("/proc/self/smaps", [&](const char* line) {
    std::uintptr_t first = 0, last = 0;
    char mode[5] = {};
    if (std::sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s", &first, &last, mode) == 3) {
      const auto has = [&](const char* text) { return std::strstr(line, text) != nullptr; };
      backing.has_file |= first < end && last > begin && has(" /") && !has(" /dev/zero") &&
                          !has(" /memfd:") && !has(" /SYSV");
      from = std::clamp(first, begin, end);
      to = std::clamp(last, begin, end);
      uncounted = to - from;
      if (from != to && mode[1] == 'w' && mode[3] == 'p') {
        backing.allocated_by = Fault::write;
      }
    }
    if (from == to) {
      return;
    }
    const auto bytes = [&](const char* key) {
      return procfs::number_in(line, key).value_or(0) << 10;
    };
    if (const std::size_t page = bytes("KernelPageSize:"); page > page_bytes()) {
      count_huge(uncounted, page);
      backing.pooled = true;
      const auto start = reinterpret_cast<std::uintptr_t>(backing.pages.data());
      backing.pages = between(std::min(start, from - from % page),
                              std::max(start + backing.pages.size(), align_up(to, page)));
    }
    if (const std::size_t transparent =
            bytes("AnonHugePages:") + bytes("ShmemPmdMapped:") + bytes("FilePmdMapped:");
        transparent != 0) {
      count_huge(transparent, transparent_huge_page_bytes());
    }
  });
  return backing;
}

}  // namespace bufmap::detail

void bufmap::dump_cached_pages(bool wanted) noexcept { detail::dumps_pages = wanted; }
