// Naming the calling process, and judging whether another lives.
//
// A pid alone is no identity: pids are reused, mean nothing outside their namespace, and outlast an
// exec. So a name adds the namespace and a birth: 8 bits of the start time and the boot, and 12 of
// those and the program's first stack address, which an exec changes. The 8 stand apart because
// /proc hides the stack of another user's process. If they are zero, the other 12 are random.
//
// A file lock decides where there is one, /proc within a pid namespace, and else the supervisor. A
// process is never dead on a doubt, since leaking a slot is safe and recovering a live client is
// not.
#include <bufmap/process.hpp>

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "os/errors.hpp"
#include "os/mix.hpp"
#include "os/process/byte_lock.hpp"
#include "os/process/shared_file.hpp"
#include "os/procfs.hpp"

namespace bufmap::detail {
namespace {

constinit std::atomic<std::uint64_t> declared_dead[BUFMAP_MAX_DECLARED_DEAD] = {};  // A ring.
constinit std::atomic<std::size_t> declarations{0};
constinit std::atomic<std::uint64_t> supervisor{0};  // Its generation, which a child inherits.

constexpr std::uint64_t kDates = 1 << 8, kBirths = 1 << 20;

// The birth that `release` records for a process, or 0 if the caller cannot tell.
std::uint64_t birth_of(const procfs::Process& process, Release release) {
  const std::optional<std::uint64_t> offset = procfs::boot_time_offset();
  const std::optional<std::uint32_t> boot = procfs::boot();
  if (!offset || !boot) {
    return 0;
  }
  const std::uint64_t ticks = process.start_ticks - *offset, date = ticks + *boot;
  if (release != Release::current) {
    return (release == Release::v0_1 ? ticks % (2 * kBirths - 1) : date % (kBirths - 1)) + 1;
  }
  return (mix(date, process.stack) * kDates + date % (kDates - 1) + 1) % kBirths;
}

Identity identify_self() {
  const std::uint64_t random = mix(static_cast<std::uint64_t>(native::now().count()), 0);
  if (supervisor != 0 && supervisor != process_state().generation) {
    return {getpid(), 0, random % kBirths, random >> 32};
  }
  const SavedErrno saved;
  const std::optional<procfs::Process> self = procfs::own_process();
  const std::uint64_t birth = self && self->stack != 0 ? birth_of(*self, Release::current) : 0;
  return {getpid(), procfs::pid_namespace(), birth != 0 ? birth : random * kDates % kBirths,
          random >> 32};
}

// Threads must agree even if one of them could not open /proc, so the first answer stands.
Identity own_identity() {
  std::atomic<ProcessId>& cached = process_state().id;
  if (ProcessId none = cached.load(); none == ProcessId::none) {
    cached.compare_exchange_strong(none, identify_self().signature(false));
  }
  return Identity(cached.load());
}

Liveness liveness_by_procfs(Identity other) {
  const std::optional<procfs::Process> process = procfs::process(other.pid());
  if (!process) {
    return Liveness::unknown;
  }
  const bool is_current = other.release() == Release::current;
  const std::uint64_t birth = birth_of(*process, other.release());
  const std::uint64_t visible = is_current && process->stack == 0 ? kDates - 1 : ~std::uint64_t{0};
  const bool comparable = birth != 0 && (is_current ? other.birth() % kDates : other.birth()) != 0;
  if (!process->exited && (!comparable || ((birth ^ other.birth()) & visible) == 0)) {
    return comparable ? Liveness::alive : Liveness::unknown;
  }
  return procfs::has_our_pids() ? Liveness::dead : Liveness::unknown;
}

}  // namespace

Liveness liveness(ProcessId process, const void* shared) noexcept {
  const SavedErrno saved;
  const Identity self = own_identity(), other(process);
  const bool neighbour =
      other.pid_namespace() != 0 && other.pid_namespace() == self.pid_namespace();
  if (neighbour && kill(other.pid(), 0) != 0 && errno == ESRCH) {
    return Liveness::dead;
  }
  // A process that cannot lock the file may not see the locks of others either.
  Liveness verdict = other.holds_lock() && lock_shared_file(shared, self.name())
                         ? test_byte_lock(shared_file_descriptor(shared), other.name())
                         : Liveness::unknown;
  verdict = verdict == Liveness::unknown && neighbour ? liveness_by_procfs(other) : verdict;
  const bool declared = verdict == Liveness::unknown &&
                        std::count(declared_dead, std::end(declared_dead), other.name()) != 0;
  return declared ? Liveness::dead : verdict;
}

bool has_live_client(const ClientSlots& clients, Release latest) noexcept {
  for (std::uint32_t slot = 0; slot < clients.count(); ++slot) {
    const ProcessId holder = clients.owner(slot).holder();
    if (holder != ProcessId::none && Identity(holder).release() <= latest &&
        liveness(holder, &clients.owner(slot)) == Liveness::alive) {
      return true;
    }
  }
  return false;
}

// Only the calls that can fail save errno, since that costs a forked child two page faults.
ProcessId native::current_process(const void* shared) noexcept {
  const Identity self = own_identity();
  return self.signature(lock_shared_file(shared, self.name()));
}

bool native::is_dead(ProcessId process, const void* shared) noexcept {
  return liveness(process, shared) == Liveness::dead;
}

}  // namespace bufmap::detail

namespace bufmap {

std::uint64_t process_id() noexcept { return detail::own_identity().name(); }

Status declare_dead(std::uint64_t process) noexcept {
  const detail::Identity identity(detail::ProcessId{process});
  // A bare pid has no namespace and no birth, and is the likely mistake.
  if (process == process_id() || identity.pid() == 0 || identity.holds_lock() ||
      process == static_cast<std::uint64_t>(identity.pid()) ||
      (process & detail::Owner::kAdopted) != 0) {
    return Status::bad_process;
  }
  detail::declared_dead[detail::declarations++ % BUFMAP_MAX_DECLARED_DEAD] = process;
  return Status::ok;
}

void supervise_children() noexcept {
  detail::supervisor = detail::process_state().generation.load();
  detail::procfs::kept_boot = detail::procfs::boot().value_or(0);
}

}  // namespace bufmap
