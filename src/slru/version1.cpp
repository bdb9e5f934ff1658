// The conversion of a stored SLRU of version 1.
//
// Until the header's stamp changes, it overwrites nothing that it reads. Each old lock stays held
// for good, so a process of release 0.1 that is still attached blocks rather than do harm.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "slru/header.hpp"

namespace bufmap::detail {
namespace {

struct BankVersion1 {
  // The bits of the lock: its readers, its writer's two, and a writer that is next.
  static constexpr std::uint64_t kTaken = (std::uint64_t{1} << 35) - 1;
  // A writer, beside more readers than there can be.
  static constexpr std::uint64_t kRetired = std::uint64_t{7} << 31;

  struct Buffer {
    std::uint64_t lsn;
    std::uint8_t in_io, dirty;
  };

  // Both pair with the release of the old lock.
  bool is_retired() const { return (lock.load(acquire) & kRetired) == kRetired; }
  bool try_retire() {
    std::uint64_t seen = lock.load(relaxed) & ~kTaken;
    return is_retired() || lock.compare_exchange(seen, seen | kRetired, acquire, relaxed);
  }
  bool has_io() const { return std::ranges::any_of(buffers, &Buffer::in_io); }
  bool is_idle() const { return (is_retired() || (lock.load(relaxed) & kTaken) == 0) && !has_io(); }

  Atomic<std::uint64_t> lock;
  std::byte tickets_and_clocks[120];
  std::uint64_t pages[SlruBank::kWays];
  Buffer buffers[SlruBank::kWays];
  std::byte zeros[64];
};
static_assert(sizeof(BankVersion1) == sizeof(SlruBank) && offsetof(BankVersion1, zeros) == 320);

}  // namespace

Status convert_version1(SlruHeader& header) noexcept {
  if (header.stamp.check(SlruHeader::kVersion2) == Status::ok) {
    header.stamp.seal(SlruHeader::kFormat);
    return Status::ok;
  }
  const std::span<SlruBank> banks = header.banks();
  const std::span old_banks(reinterpret_cast<BankVersion1*>(banks.data()), banks.size());
  // The first pass changes nothing, so that a refusal leaves a running release 0.1 alone.
  if (!std::ranges::all_of(old_banks, &BankVersion1::is_idle) ||
      !std::ranges::all_of(old_banks, &BankVersion1::try_retire) ||
      std::ranges::any_of(old_banks, &BankVersion1::has_io)) {
    return Status::busy;
  }
  for (std::size_t i = 0; i < banks.size(); ++i) {
    std::uint32_t valid = 0, dirty = 0;
    for (std::size_t way = 0; way < SlruBank::kWays; ++way) {
      valid |= (old_banks[i].pages[way] != kNoPage ? 1U : 0U) << way;
      dirty |= (old_banks[i].buffers[way].dirty != 0 ? 1U : 0U) << way;
    }
    banks[i].convert(valid, dirty);
  }
  fence(release);  // Pairs with the fence in Slru::attach().
  header.stamp.seal(SlruHeader::kFormat);
  return Status::ok;
}

}  // namespace bufmap::detail
