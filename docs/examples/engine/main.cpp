// Runs the engine as a server would: writers, a cleaner and a checkpointer, each in a process. It
// then kills what is left of them, recovers, and looks for the keys. See docs/engine.md.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "tree.hpp"

namespace engine {
namespace {

constexpr Key kWriters = 3, kKeys = 6000;
constexpr std::size_t kBuffers = 128;

template <class Work>
pid_t spawn(Work work) {
  const pid_t child = fork();
  require(child >= 0, "fork");
  if (child == 0) {
    work();
    _exit(0);
  }
  return child;
}

void rest() { usleep(1000); }

void write_keys(Database& database, Key first) {
  Tree tree(database);
  for (Key key = first; key < kKeys; key += kWriters) {
    tree.put(key, key * key);
    if (key % 100 == 0) {
      tree.commit();
    }
  }
  tree.commit();
}

void serve(Database& database) {
  std::vector<pid_t> writers;
  for (Key first = 0; first < kWriters; ++first) {
    writers.push_back(spawn([&] { write_keys(database, first); }));
  }
  const pid_t cleaner = spawn([&] {
    for (Client client = database.attach();;) {
      static_cast<void>(*client.clean(16, std::chrono::nanoseconds::max()));
    }
  });
  const pid_t checkpointer = spawn([&] {
    for (Client client = database.attach();; rest()) {
      database.checkpoint(client, rest);
    }
  });
  // The first process to fail may hold locks, so the supervisor waits for no other after it.
  int status = 0;
  while (!writers.empty() && status == 0) {
    std::erase(writers, wait(&status));
  }
  writers.insert(writers.end(), {cleaner, checkpointer});
  for (const pid_t child : writers) {
    kill(child, SIGKILL);
  }
  while (wait(nullptr) > 0) {
  }
}

Key count_keys(Database& database) {
  Key found = 0;
  Tree(database).scan([&](Key key, Value value) { found += key == found && value == key * key; });
  return found;
}

template <class Use>
auto with_database(const std::string& directory, Use use) {
  const auto files = *bufmap::FileStorage::open((directory + "/pages").c_str(), kPageSize);
  Database database(directory, files, kBuffers);
  database.recover();
  return use(database);
}

}  // namespace
}  // namespace engine

int main() {
  std::string directory = std::filesystem::temp_directory_path() / "bufmap-engine-XXXXXX";
  engine::require(mkdtemp(directory.data()) != nullptr, "mkdtemp");
  engine::with_database(directory, engine::serve);
  const engine::Key found = engine::with_database(directory, engine::count_keys);
  std::filesystem::remove_all(directory);
  std::printf("%zu of %zu keys are there after recovery\n", found, engine::kKeys);
  return found == engine::kKeys ? 0 : 1;
}
