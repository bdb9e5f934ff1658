#include "memory/segment_file.hpp"

#include <bufmap/detail/os/cpu.hpp>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>

#include "memory/cgroup.hpp"
#include "memory/region_directory.hpp"
#include "os/errors.hpp"
#include "os/file.hpp"

namespace bufmap::detail {
namespace {

Status check_name(SegmentName name) {
  if (name.text == nullptr) {
    return Status::null_argument;
  }
  if (name.kind == SegmentName::Kind::file) {
    return *name.text != '\0' ? Status::ok : Status::bad_name;
  }
  if (name.kind != SegmentName::Kind::posix) {
    return Status::bad_option;
  }
  const std::string_view bare = name.text + (*name.text == '/' ? 1 : 0);
  const bool valid = !bare.empty() && bare != "." && bare != ".." && bare.find('/') == bare.npos &&
                     bare.size() <= NAME_MAX;
  return valid ? Status::ok : Status::bad_name;
}

// The size of a page if the file system is hugetlbfs, else zero.
std::size_t huge_page_of(const struct statfs& system) {
  const bool huge = static_cast<std::uint32_t>(system.f_type) == HUGETLBFS_MAGIC;
  return huge ? static_cast<std::size_t>(system.f_bsize) : 0;
}

// Asked beforehand, so that a hopeless request neither fills the device nor raises SIGXFSZ.
bool has_room(const struct statfs& system, std::size_t bytes, bool reserving) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return false;
  }
  const bool limited = system.f_blocks != 0;
  if (limited && bytes > system.f_bavail * static_cast<std::size_t>(system.f_bsize)) {
    return false;
  }
  if (const std::size_t huge_page = huge_page_of(system); huge_page != 0) {
    return bytes <= cgroup::huge_page_room(huge_page);
  }
  return !reserving || system.f_type != TMPFS_MAGIC || fits_in_memory(bytes);
}

// Anything smaller fits the TLB in ordinary pages, and spreads better over NUMA nodes in them.
constexpr std::size_t kFewestHugePages = 4;

}  // namespace

// By default we use huge pages only for memory that is all allocated at once. With `first_touch`
// each touch would take a whole one, and on a disk each store would dirty one.
MapOptions map_options(const SegmentOptions& options, std::size_t bytes, bool in_memory) {
  const bool automatic = options.huge_pages == HugePages::automatic;
  const bool huge = automatic ? in_memory && !options.first_touch &&
                                    bytes >= kFewestHugePages * transparent_huge_page_bytes() &&
                                    allows_transparent_huge_pages()
                              : options.huge_pages != HugePages::off;
  return {.huge_pages = huge,
          .reserved_huge_pages = options.huge_pages == HugePages::required,
          .no_extra_memory = automatic,
          .read_only = options.read_only,
          .first_touch = options.first_touch};
}

Result<SegmentFile> SegmentFile::open(SegmentName name, Access access) {
  if (const Status status = check_name(name); status != Status::ok) {
    return status;
  }
  // O_NONBLOCK keeps a FIFO of that name from hanging us.
  const int flags = O_NONBLOCK | (access == Access::read ? O_RDONLY : O_RDWR) |
                    (access == Access::create ? O_CREAT : 0);
  Result<File> file = name.kind == SegmentName::Kind::posix
                          ? File::open_shared_memory(name.text, flags)
                          : File::open(name.text, flags);
  if (!file) {
    return errno == EISDIR ? Status::foreign_memory : file.status();
  }
  return SegmentFile(name, std::move(*file));
}

SegmentFile::~SegmentFile() {
  if (file_.is_open()) {
    const SavedErrno saved;
    flock(file_.fd(), LOCK_UN);  // Closing is not enough: a mapping keeps the lock alive.
  }
}

bool SegmentFile::outlives_the_boot() const {
  struct statfs system {};
  return name_.kind == SegmentName::Kind::file &&
         (fstatfs(file_.fd(), &system) != 0 || huge_page_of(system) == 0);
}

Result<bool> SegmentFile::try_lock(bool exclusive) const {
  if (flock(file_.fd(), (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0) {
    return true;
  }
  return errno == EWOULDBLOCK ? Result<bool>(false) : status_of(errno);
}

Result<SegmentFile::Contents> SegmentFile::contents() const {
  struct stat info {};
  if (fstat(file_.fd(), &info) != 0) {
    return status_of(errno);
  }
  if (!S_ISREG(info.st_mode)) {
    return Contents::foreign;
  }
  if (info.st_nlink == 0) {
    return Contents::removed;
  }
  std::uint64_t first = 0;
  const ssize_t length = pread(file_.fd(), &first, sizeof first, 0);
  if (length <= 0) {
    return length == 0 ? Result<Contents>(Contents::empty) : status_of(errno);
  }
  // On hugetlbfs the file gains its first page a moment before the mark: see mark_unfinished().
  struct statfs system {};
  if (first == kUnfinishedSegmentFormat.magic ||
      (first == 0 && fstatfs(file_.fd(), &system) == 0 && huge_page_of(system) != 0 &&
       static_cast<std::size_t>(info.st_size) <= huge_page_of(system))) {
    return Contents::unfinished;
  }
  return first == kSegmentFormat.magic ? Contents::segment : Contents::foreign;
}

Result<Mapping> SegmentFile::map(const SegmentOptions& options) const {
  struct stat info {};
  struct statfs system {};
  if (fstat(file_.fd(), &info) != 0 || fstatfs(file_.fd(), &system) != 0) {
    return status_of(errno);
  }
  // Anybody may take a name in /dev/shm first, and would then read all that we put there.
  const bool shares = (options.permissions & (S_IRWXG | S_IRWXO)) != 0;
  if (info.st_uid != geteuid() && info.st_uid != 0 && !shares && !options.read_only) {
    return status_of(EACCES);
  }
  if (options.huge_pages == HugePages::required && huge_page_of(system) == 0) {
    return Status::no_huge_pages;
  }
  if (static_cast<std::size_t>(info.st_size) < sizeof(Stamp)) {
    return Status::truncated;
  }
  const auto bytes = static_cast<std::size_t>(info.st_size);
  return map_file(file_.fd(), bytes, map_options(options, bytes, system.f_type == TMPFS_MAGIC));
}

Result<Mapping> SegmentFile::prepare(std::size_t bytes, const SegmentOptions& options) const {
  // Another user who planted an empty file under our name could read all that we put in it.
  struct stat info {};
  if (fstat(file_.fd(), &info) != 0 || info.st_uid != geteuid()) {
    return Status::permission;
  }
  const Status reserved = reserve(bytes, options);
  Result<Mapping> mapping = reserved == Status::ok ? map(options) : reserved;
  if (!mapping) {
    const SavedErrno saved;
    static_cast<void>(remove());
  }
  return mapping;
}

Status SegmentFile::reserve(std::size_t bytes, const SegmentOptions& options) const {
  struct statfs system {};
  if (ftruncate(file_.fd(), 0) != 0 || fchmod(file_.fd(), options.permissions) != 0 ||
      fstatfs(file_.fd(), &system) != 0) {
    return status_of(errno);
  }
  const std::size_t huge_page = huge_page_of(system);
  if (huge_page != 0) {
    bytes = align_up(bytes, huge_page);
  } else if (options.huge_pages == HugePages::required) {
    return Status::no_huge_pages;
  }
  if (!has_room(system, bytes, !options.first_touch)) {
    return Status::no_space;
  }
  if (const Status status = mark_unfinished(huge_page); status != Status::ok) {
    return status;
  }
  if (options.first_touch) {  // On hugetlbfs, mmap still sets the pages aside.
    return status_of_call(ftruncate(file_.fd(), static_cast<off_t>(bytes)));
  }
  if (system.f_type == TMPFS_MAGIC && map_options(options, bytes, /*in_memory=*/true).huge_pages) {
    allocate_transparent_huge_pages(bytes);
  }
  if (huge_page != 0) {
    return allocate_huge_pages(bytes).status();
  }
  const Status status = file_.reserve(0, bytes);
  if (status != Status::ok && errno == EOPNOTSUPP) {
    return file_.write_zeros(sizeof(kSegmentFormat.magic), bytes - sizeof(kSegmentFormat.magic));
  }
  return status == Status::ok ? file_.truncate(bytes) : status;
}

// It comes before fallocate(), which takes no advice and whose small pages would have to be copied.
// That call then allocates whatever is left, and reports any error.
void SegmentFile::allocate_transparent_huge_pages(std::size_t bytes) const {
  if (ftruncate(file_.fd(), static_cast<off_t>(bytes)) == 0) {
    if (const Result<Mapping> mapping = map_file(file_.fd(), bytes, {.huge_pages = true})) {
      fill_with_transparent_huge_pages(mapping->memory());
    }
  }
}

// A writable mapping extends the file. The pages are allocated here, because a cgroup or a cpuset
// would refuse their first touch with SIGBUS.
Result<Mapping> SegmentFile::allocate_huge_pages(std::size_t bytes) const {
  Result<Mapping> mapping = map_file(file_.fd(), bytes, {});
  const Status status = mapping ? populate(mapping->memory()) : mapping.status();
  return status == Status::ok ? std::move(mapping) : status;
}

Status SegmentFile::mark_unfinished(std::size_t huge_page) const {
  const std::uint64_t mark = kUnfinishedSegmentFormat.magic;
  if (huge_page == 0) {
    return status_of_call(pwrite(file_.fd(), &mark, sizeof mark, 0));
  }
  // hugetlbfs has no write(2).
  const Result<Mapping> first_page = allocate_huge_pages(huge_page);
  if (first_page) {
    std::memcpy(first_page->memory().data(), &mark, sizeof mark);
  }
  return first_page.status();
}

Status SegmentFile::remove() const {
  return status_of_call(name_.kind == SegmentName::Kind::posix ? shm_unlink(name_.text)
                                                               : unlink(name_.text));
}

}  // namespace bufmap::detail
