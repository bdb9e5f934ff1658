// Kills the example engine's processes at random, and finds every committed key after recovery.
//
// The seed fixes the keys, the moment of each crash as a count of commits, and what the crash does
// to the files. The order in which the processes run is the scheduler's.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>

#include "engine/tree.hpp"
#include "harness/temp_directory.hpp"
#include "support/clients.hpp"
#include "support/fake_storage.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"

namespace engine {
namespace {

namespace fs = std::filesystem;
using bufmap::Status;
using bufmap::test::Child;

constexpr unsigned kWriters = 3;
constexpr std::size_t kBuffers = 48;

// What the processes tell the test.
struct Progress {
  std::array<std::atomic<std::uint64_t>, kWriters> committed;  // Each writer's count of keys.
  std::atomic<unsigned> commits, checkpoints, cleaned, levels;
  std::atomic<unsigned> writes_until_death;  // Zero means never.
};

// A writer's keys are scattered, and differ from all others.
Key key_of(unsigned writer, std::uint64_t index) {
  return (index * kWriters + writer + 1) * 0x9e3779b97f4a7c15;
}
Value value_of(Key key) { return ~key; }

std::string read_file(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

// The file storage, which keeps a copy of the tree's file as it was at the last sync.
class Disk : public bufmap::test::FakeStorage {
 public:
  Disk(const bufmap::Storage& files, const fs::path& directory, Progress& progress)
      : FakeStorage(files) {
    write = [&progress, inner = write](const bufmap::Tag& tag, std::span<const std::byte> page) {
      if (progress.writes_until_death != 0 && --progress.writes_until_death == 0) {
        raise(SIGKILL);
      }
      return inner(tag, page);
    };
    drop = [](const bufmap::Range&) { return Status::bad_range; };
    sync = [directory] {
      std::ofstream(directory / "syncing") << read_file(directory / kTreeFile);
      fs::rename(directory / "syncing", directory / "synced");
      return Status::ok;
    };
  }

  // Each sector that was written since the last sync is now old or new, and so is the length.
  static void lose_unsynced_pages(const fs::path& directory, std::mt19937& random) {
    constexpr std::size_t kSector = kPageSize / 4;
    std::string now = read_file(directory / kTreeFile), synced = read_file(directory / "synced");
    now.resize(random() % 2 == 0 ? now.size() : synced.size());
    synced.resize(now.size());
    for (std::size_t at = 0; at < now.size(); at += kSector) {
      if (random() % 2 == 0) {
        now.replace(at, kSector, synced, at, kSector);
      }
    }
    std::ofstream(directory / kTreeFile) << now;
    std::ofstream(directory / "synced") << now;
  }

 private:
  static constexpr const char* kTreeFile = "pages/1_1_1_0";
};

// The engine from one start to the next crash.
struct Server {
  Server(const fs::path& directory, Progress& progress)
      : files(*bufmap::FileStorage::open((directory / "pages").c_str(), kPageSize)),
        disk(files, directory, progress),
        database(directory, bufmap::make_storage(disk), kBuffers) {}

  bufmap::FileStorage files;
  Disk disk;
  Database database;
};

class EngineCrash : public testing::Test {
 protected:
  void crash_repeatedly(unsigned seed, unsigned rounds, bool power_fails) {
    random_.seed(seed);
    for (unsigned round = 0; round <= rounds; ++round) {
      SCOPED_TRACE("after " + std::to_string(round) + " crashes");
      if (round % 4 == 3) {
        die_in_recovery(power_fails);
      }
      Server server(directory_, *progress_);
      ASSERT_TRUE(Child([&] { recover_and_check(server.database); }).succeeded());
      if (round < rounds) {
        ASSERT_NO_FATAL_FAILURE(work_until_killed(server.database, round + 1 == rounds));
        if (power_fails) {
          lose_unsynced_records(server.database.log());
          Disk::lose_unsynced_pages(directory_, random_);
        }
      }
    }
    EXPECT_GT(progress_->levels, 1U);
    EXPECT_GT(progress_->checkpoints, 0U);
    EXPECT_GT(progress_->cleaned, 0U);
  }

  void recover_and_check(Database& database) {
    database.recover();
    std::map<Key, Value> found;
    Tree tree(database);
    tree.scan([&](Key key, Value value) {
      EXPECT_TRUE(found.empty() || found.rbegin()->first < key);
      EXPECT_EQ(value, value_of(key));
      found.emplace_hint(found.end(), key, value);
    });
    for (unsigned writer = 0; writer < kWriters; ++writer) {
      const std::uint64_t committed = progress_->committed[writer];
      for (std::uint64_t index = 0; index < committed; ++index) {
        const Key key = key_of(writer, index);
        ASSERT_TRUE(found.contains(key)) << "writer " << writer << " lost key " << index;
        if (index + 50 > committed) {
          ASSERT_EQ(tree.get(key), value_of(key));
        }
      }
    }
    progress_->levels =
        Node::at(database.attach().get_shared(tag_of(kRoot))->data().data()).level + 1;
  }

  // The last round goes on until the cleaner and the checkpointer have had their turns.
  void work_until_killed(Database& database, bool is_last) {
    const unsigned last_commit = progress_->commits + 1 + below(24);
    std::deque<Child> processes;
    for (unsigned writer = 0; writer < kWriters; ++writer) {
      processes.emplace_back([&, seed = random_()] { write_keys(database, writer, seed); });
    }
    processes.emplace_back([&] {
      for (Client client = database.attach();; rest()) {
        progress_->cleaned += static_cast<unsigned>(*client.clean(4));
      }
    });
    processes.emplace_back([&] {
      for (Client client = database.attach();; rest()) {
        database.checkpoint(client, rest);
        ++progress_->checkpoints;
      }
    });
    while (progress_->commits < last_commit ||
           (is_last && (progress_->checkpoints == 0 || progress_->cleaned == 0))) {
      ASSERT_EQ(waitpid(-1, nullptr, WNOHANG), 0) << "a process ended by itself";
      rest();
    }
    // Those that are killed later may notice the first death, and abort.
    const unsigned first = below(kWriters + 2);
    for (unsigned i = 0; i < processes.size(); ++i) {
      kill(processes[(first + i) % processes.size()].pid(), SIGKILL);
    }
  }

  [[noreturn]] void write_keys(Database& database, unsigned writer, std::uint64_t seed) {
    std::mt19937_64 random(seed);
    Tree tree(database);
    for (std::uint64_t index = progress_->committed[writer];;) {
      for (auto batch = 1 + random() % 12; batch != 0; --batch) {
        const Key key = key_of(writer, index++);
        tree.put(key, value_of(key));
      }
      tree.commit();
      progress_->committed[writer] = index;
      ++progress_->commits;
    }
  }

  // A recovery with less to write than the count ends as usual.
  void die_in_recovery(bool power_fails) {
    progress_->writes_until_death = 1 + below(8);
    Child([&] { Server(directory_, *progress_).database.recover(); }).wait();
    progress_->writes_until_death = 0;
    if (power_fails) {
      Disk::lose_unsynced_pages(directory_, random_);
    }
  }

  // The log ends anywhere after its last sync, and most often there.
  void lose_unsynced_records(const Log& log) {
    const auto unsynced = static_cast<unsigned>(log.end() - log.durable());
    fs::resize_file(directory_ / "log", log.durable() + (below(3) == 0 ? below(unsynced + 1) : 0));
  }

  static void rest() { usleep(200); }
  unsigned below(unsigned bound) { return static_cast<unsigned>(random_() % bound); }

  bufmap::bench::TempDirectory scratch_;
  fs::path directory_ = scratch_.c_str();
  bufmap::test::Shared<Progress> progress_;
  std::mt19937 random_;
};

constexpr unsigned kRounds = bufmap::test::kSlowBuild ? 12 : 40;

TEST_F(EngineCrash, EveryCommittedKeySurvivesKills) { crash_repeatedly(1, kRounds / 2, false); }

TEST_F(EngineCrash, EveryCommittedKeySurvivesPowerCuts) { crash_repeatedly(2, kRounds, true); }

TEST_F(EngineCrash, DamageThatTheLogCannotRepairIsReported) {
  {
    Server server(directory_, *progress_);
    server.database.recover();
    Tree(server.database).put(1, 2);
    Client client = server.database.attach();
    server.database.checkpoint(client, [] {});
  }
  std::fstream(directory_ / "pages/1_1_1_0").seekp(kPageSize - 1).put('x');
  Server server(directory_, *progress_);
  server.database.recover();
  EXPECT_EQ(server.database.attach().get(tag_of(kRoot)).status(), Status::bad_page);
}

}  // namespace
}  // namespace engine
