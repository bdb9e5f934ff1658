#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/segment.hpp>
#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>

#include "memory/scratch_name.hpp"
#include "procarray/layout.hpp"
#include "support/clients.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"

namespace bufmap::test {
namespace {

// Runs the command, expects its exit status and each text, and returns all that it printed.
std::string inspect(const std::string& arguments, int status,
                    const std::vector<std::string>& texts) {
  std::FILE* pipe = popen(("'" INSPECT "' 2>&1 " + arguments).c_str(), "r");
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) {
    output += static_cast<char>(c);
  }
  EXPECT_EQ(pclose(pipe), W_EXITCODE(status, 0)) << output;
  for (const std::string& text : texts) {
    EXPECT_NE(output.find(text), output.npos) << "no \"" << text << "\" in:\n" << output;
  }
  return output;
}

Tag tag_of(std::uint32_t block) { return {1, 2, 3, 0, block}; }

class Inspect : public testing::Test {
 protected:
  Inspect() {
    for (std::uint32_t block = 0; block < 60; ++block) {
      EXPECT_TRUE(client.insert(tag_of(block), 1));
    }
  }

  ScratchName name;
  Segment segment = *Segment::create(name, {1 << 20});
  Table table = *segment.place<Table>("Buffer Table", {100, 4});
  Table::Client client = *table.attach();
};

TEST_F(Inspect, PrintsRegionsClientsAndStatisticsAndChangesNothing) {
  ASSERT_TRUE(segment.place<Heap>("heap", {8192})->allocate(100));
  ASSERT_TRUE(segment.place<HazardDomain>("hazards", {3}));
  ASSERT_TRUE(segment.place<BufferPool>("pool", {.buffers = 16, .max_clients = 2}));
  ASSERT_TRUE(segment.region("raw", 5));
  ASSERT_FALSE(segment.region("failed", 7, [](Memory) { return Status::system; }));
  Child victim([&] {
    const Result<Table::Client> first = table.attach(), second = table.attach();
    raise(SIGKILL);
  });
  const std::string dead = std::to_string(victim.pid());
  victim.wait();

  const std::vector<std::byte> before(segment.memory().begin(), segment.memory().end());
  inspect(name.text(), 0,
          {"6 of 64", "region \"Buffer Table\"", "60 of 100", "3 of 4",
           "pid " + std::to_string(getpid()) + ": 1 slot, alive", "pid " + dead + ": 2 slots, dead",
           "invariants      hold", "112 of 8192 bytes", "a hazard domain", "0 of 16 used",
           "\"raw\": 5 bytes", "7 bytes, unfinished"});
  EXPECT_TRUE(std::equal(before.begin(), before.end(), segment.memory().begin()));

  const std::string one = inspect(std::string("-r heap --file ") + name.path(), 0, {"a heap"});
  EXPECT_EQ(one.find("a table"), one.npos);
}

TEST_F(Inspect, ListsAPoolsPages) {
  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), 512);
  BufferPool::Client writer = *segment.place<BufferPool>("pool", {1, 1, 512})->attach(files);
  const BufferPool::Page page = *writer.extend({11, 12, 13, 2, 0});
  inspect(std::string(name.text()) + " -r pool --pages", 0,
          {"written by      evictors 0", "\n0\t11\t12\t13\t2\t0\t1\t0\tdirty,exclusive\n"});
}

TEST_F(Inspect, FindsNothingWrongBesideAWriter) {
  const Child writer([&] {
    Table::Client own = *table.attach();
    for (std::uint32_t block = 100;; ++block) {
      EXPECT_TRUE(own.insert(tag_of(block), 1));
      own.erase(tag_of(block - 30));
    }
  });
  for (int i = 0; i < 5; ++i) {
    inspect(name.text(), 0, {"invariants      hold"});
  }
}

TEST_F(Inspect, ReportsDamage) {
  const Memory memory = *segment.find("Buffer Table");
  std::fill(memory.end() - 1024, memory.end(), std::byte{0xFF});
  inspect(name.text(), 1, {"BROKEN: ", message(Status::corrupt)});
  memory[8] ^= std::byte{0x40};
  inspect(name.text(), 2, {"UNREADABLE", message(Status::layout_version)});
  std::filesystem::resize_file(name.path(), segment.memory().size() - 1);
  inspect(name.text(), 1, {message(Status::truncated)});
}

TEST_F(Inspect, ReportsAPoolThatADeathHasEnded) {
  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), 512);
  const BufferPool pool = *segment.place<BufferPool>("pool", {1, 1, 512});
  Child([&] {
    BufferPool::Client writer = *pool.attach(files);
    const BufferPool::Page page = *writer.extend(tag_of(0));
    raise(SIGKILL);
  }).wait();
  ASSERT_EQ(pool.recover().status(), Status::client_died);
  inspect(name.text(), 1, {"ENDED", message(Status::client_died)});
  inspect(std::string(name.text()) + " --pages", 1, {"ENDED", "dirty,exclusive"});
}

TEST_F(Inspect, ReportsAProcArrayThatADeathHasEnded) {
  ASSERT_TRUE(segment.place<ProcArray>("array", {.max_clients = 2}));
  inspect(name.text(), 0, {"a proc array"});
  auto& header = *reinterpret_cast<detail::ProcArrayHeader*>(segment.find("array")->data());
  header.abandoned.store(1, detail::relaxed);
  inspect(name.text(), 1, {"ENDED", message(Status::client_died)});
}

TEST_F(Inspect, NamesWhatIsWrongWithTheRequest) {
  inspect("--help", 0, {"--region", "Exit status"});
  inspect("", 2, {"segment is required"});
  inspect(std::string(name.text()) + " --colour", 2, {"--colour"});
  inspect(std::string(name.text()) + "-absent", 2, {message(Status::not_found)});
  inspect(std::string(name.text()) + " -r absent", 2, {"region absent"});
  inspect(name.path(), 2, {"needs --file"});
  inspect("--file '" INSPECT "'", 2, {message(Status::foreign_memory)});
}

}  // namespace
}  // namespace bufmap::test
