#include "os/procfs.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "os/errors.hpp"

namespace bufmap::detail::procfs {
namespace {

ino_t inode_of(const char* path) {
  FileInfo info{};
  return stat(path, &info) == 0 ? info.st_ino : 0;
}

// For the short files that every judgement reads. The text is empty after a failure.
template <std::size_t kSize>
const char* read_start(const char* path, char (&text)[kSize]) {
  const Result<File> file = File::open(path, O_RDONLY);
  text[std::max<ssize_t>(file ? read(file->fd(), text, kSize - 1) : 0, 0)] = '\0';
  return text;
}

// Field numbers are those of proc(5). The second, the name, may hold spaces and parentheses.
std::optional<Process> parse_stat(const char* path) {
  constexpr int kState = 3, kThreads = 20, kStart = 22, kStack = 28;
  char text[1024];
  const char* fields[kStack + 1] = {};
  const char* cursor = std::strrchr(read_start(path, text), ')');
  for (int field = kState; field <= kStack; ++field) {
    cursor = cursor != nullptr ? std::strchr(cursor, ' ') : nullptr;
    if (cursor == nullptr) {
      return std::nullopt;
    }
    fields[field] = ++cursor;
  }
  const auto value = [&](int field) { return std::strtoull(fields[field], nullptr, 10); };
  const bool zombie = *fields[kState] == 'Z' || *fields[kState] == 'X';
  return Process{zombie && value(kThreads) <= 1, value(kStart), value(kStack)};
}

}  // namespace

std::optional<std::size_t> number_in(const char* line, std::string_view key) {
  std::size_t value = 0;
  const bool has_key = std::strncmp(line, key.data(), key.size()) == 0;
  return has_key && std::sscanf(line + key.size(), "%zu", &value) == 1 ? std::optional(value)
                                                                       : std::nullopt;
}

std::optional<std::size_t> number(const char* path, std::string_view key) {
  std::optional<std::size_t> found;
  for_each_line(path, [&](const char* line) { found = found ? found : number_in(line, key); });
  return found;
}

std::optional<Process> process(pid_t pid) {
  // Not /proc/PID/stat, which qemu-user makes up when a process reads its own.
  char path[48];
  std::snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, pid);
  return parse_stat(path);
}

std::optional<Process> own_process() {
  char pid[16] = {};
  std::optional<Process> own =
      readlink("/proc/self", pid, sizeof pid - 1) > 0 ? process(std::atoi(pid)) : std::nullopt;
  if (own && own->stack == 0) {  // The main thread has ended.
    own->stack = parse_stat("/proc/thread-self/stat").value_or(Process{}).stack;
  }
  return own;
}

bool has_our_pids() {
  // NSpid lists our pid in each namespace from that of /proc down to our own.
  char only_ours[32];
  std::snprintf(only_ours, sizeof only_ours, "NSpid:\t%d\n", getpid());
  bool found = false;
  for_each_line("/proc/self/status",
                [&](const char* line) { found |= std::strcmp(line, only_ours) == 0; });
  return found;
}

std::optional<std::uint64_t> boot_time_offset() {
  constexpr ino_t kInitial = 0xEFFFFFFA;
  const ino_t ours = inode_of("/proc/thread-self/ns/time");
  if (ours == 0 || ours == kInitial) {
    return 0;
  }
  // The file describes the namespace that children get. A part of a tick would round either way.
  std::optional<std::uint64_t> ticks;
  if (ours == inode_of("/proc/self/ns/time_for_children")) {
    for_each_line("/proc/self/timens_offsets", [&](const char* line) {
      const std::int64_t per_second = sysconf(_SC_CLK_TCK), tick = 1'000'000'000 / per_second;
      std::int64_t seconds = 0, nanoseconds = 0;
      if (std::sscanf(line, "boottime %" SCNd64 " %" SCNd64, &seconds, &nanoseconds) == 2 &&
          nanoseconds % tick == 0) {
        ticks = static_cast<std::uint64_t>(seconds * per_second + nanoseconds / tick);
      }
    });
  }
  return ticks;
}

ino_t pid_namespace() { return inode_of("/proc/thread-self/ns/pid"); }

std::optional<std::uint32_t> boot() {
  if (const std::uint32_t kept = kept_boot; kept != 0) {
    return kept;
  }
  const SavedErrno saved;
  char text[9];
  const auto bits = strtoul(read_start("/proc/sys/kernel/random/boot_id", text), nullptr, 16);
  return bits != 0 ? std::optional(static_cast<std::uint32_t>(bits)) : std::nullopt;
}

}  // namespace bufmap::detail::procfs
