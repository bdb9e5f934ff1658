#include "memory/cache_identity.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <ctime>

#include "memory/segment_use.hpp"
#include "os/errors.hpp"
#include "os/mix.hpp"
#include "os/process/shared_file.hpp"
#include "os/procfs.hpp"

namespace bufmap::detail {
namespace {

constexpr std::uint64_t kUnknownCrashes = ~std::uint64_t{0};

void replace_if(std::atomic<std::uint64_t>& word, std::uint64_t unset, std::uint64_t value) {
  word.compare_exchange_strong(unset, value);
}

// The same by whichever name the segment was opened, and zero for memory that is no segment's file.
std::uint64_t file_of(const void* shared) {
  struct stat info {};
  const int descriptor = shared_file_descriptor(shared);
  return descriptor >= 0 && fstat(descriptor, &info) == 0 ? identity_of(info) : 0;
}

}  // namespace

// The time and the process keep numbers apart where the kernel has no random bytes to give.
std::uint64_t draw_random() noexcept {
  const SavedErrno saved;
  std::uint64_t random = 0;
  if (getrandom(&random, sizeof random, GRND_NONBLOCK) < 0) {
    random = mix(reinterpret_cast<std::uintptr_t>(&random), static_cast<std::uint64_t>(getpid()));
  }
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  random = mix(random, static_cast<std::uint64_t>(now.tv_sec));
  return mix(random, static_cast<std::uint64_t>(now.tv_nsec)) | 1;
}

// A segment without a record is in memory: a POSIX object, or on hugetlbfs.
std::uint32_t boot_of(const void* shared) noexcept {
  if (const UseRecord* segment = use_record_of(shared)) {
    return segment->boot >> 32 != 0 ? static_cast<std::uint32_t>(segment->boot) : 0;
  }
  return shared_file_start(shared) == nullptr ? procfs::boot().value_or(0) : 0;
}

void CacheIdentity::reset() noexcept {
  const UseRecord* segment = use_record_of(this);
  random_ = 0;
  crashes_ = segment != nullptr ? segment->crashes : kUnknownCrashes;
  file_ = file_of(this);
  directory_ = segment != nullptr ? segment->directory : 0;
}

bool CacheIdentity::is_stale() const noexcept {
  const UseRecord* segment = use_record_of(this);
  const std::uint64_t crashes = crashes_;
  return segment != nullptr && crashes != kUnknownCrashes && crashes != segment->crashes;
}

// A number that was given out without the file's hash must not gain one while clients have it.
Result<Admission> CacheIdentity::admit() noexcept {
  if (is_stale()) {
    return Status::stale;
  }
  const UseRecord* segment = use_record_of(this);
  if (segment != nullptr) {
    replace_if(crashes_, kUnknownCrashes, segment->crashes);
    replace_if(directory_, 0, segment->directory);
  }
  if (const std::uint64_t file = file_of(this); file != 0 && (file_ != 0 || random_ == 0)) {
    file_ = file;
  }
  if (random_ == 0) {
    replace_if(random_, 0, draw_random());
  }
  return Admission{random_, mix(random_, file_) | 1, segment != nullptr};
}

bool CacheIdentity::has_moved() const noexcept {
  const UseRecord* segment = use_record_of(this);
  const std::uint64_t directory = directory_;
  return segment != nullptr && directory != 0 && directory != segment->directory;
}

void CacheIdentity::settle() noexcept {
  if (const UseRecord* segment = use_record_of(this)) {
    directory_ = segment->directory;
  }
}

}  // namespace bufmap::detail
