// Forks, and clients that die. These hang if they are wrong.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "slru/fixture.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

class SlruLifetime : public testing::Test, public SlruOnDisk {
 protected:
  // Pages 1 to 8 are cached and clean, but for page 8.
  SlruLifetime() : SlruOnDisk(1) {
    put_pages(0, 9);
    EXPECT_EQ(client.flush(), Status::ok);
    put_pages(8, 9);
  }

  // `body` must end in die().
  void in_doomed_process(const std::function<void(Slru::Client&)>& body) {
    Child child([&] {
      Slru::Client own = *slru->attach();
      body(own);
    });
    EXPECT_TRUE(WIFSIGNALED(child.wait()));
  }
  static int die() { return raise(SIGKILL); }

  void die_editing(std::uint64_t number) {
    in_doomed_process([&](Slru::Client& own) {
      Slru::ExclusivePage page = *own.read_exclusive(number);
      page.mark_dirty();
      page.data()[0] = std::byte{99};
      die();
    });
  }
};

TEST_F(SlruLifetime, AForkedChildLeavesAHeldPageToItsParent) {
  std::optional<Slru::ExclusivePage> page = *client.read_exclusive(1);
  const std::vector<std::byte> before(slru.memory().begin(), slru.memory().end());
  ASSERT_TRUE(Child([&] {
                EXPECT_EQ(client.read_shared(2).status(), Status::inherited);
                EXPECT_EQ(client.flush(), Status::inherited);
                page->mark_dirty(5);
                page.reset();
                const Slru::Client destroyed = std::move(client);
              }).succeeded());
  EXPECT_TRUE(std::ranges::equal(before, slru.memory()));
}

TEST_F(SlruLifetime, AnIdleClientBecomesTheChildsOwn) {
  Child child([&] {
    put_pages(20, 22);
    const Slru::SharedPage held = *client.read_shared(20);
    die();
  });
  EXPECT_TRUE(WIFSIGNALED(child.wait()));
  put_pages(22, 23);  // It would wait for ever had the child signed with its parent's name.
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(21), 22U);
}

// Ten take every slot, and the rest are counted.
TEST_F(SlruLifetime, AnyNumberOfDeadReadersAreForgotten) {
  for (const unsigned readers : {10U, 11U, 40U}) {
    in_doomed_process([&](Slru::Client&) {
      std::vector<Slru::Client> clients;
      std::vector<Slru::SharedPage> pages;
      while (pages.size() < readers) {
        pages.push_back(*clients.emplace_back(*slru->attach()).read_shared(8));
      }
      die();
    });
    EXPECT_TRUE(client.read_shared(8));
    EXPECT_EQ(put_page(client, 8, readers), Status::ok);
    EXPECT_EQ(get_page(client, 8), readers);
  }
}

TEST_F(SlruLifetime, ACountedReaderKeepsEditorsOutAmongDeadOnes) {
  std::vector<Slru::Client> clients;
  std::vector<Slru::SharedPage> pages;
  while (pages.size() < 11) {
    pages.push_back(*clients.emplace_back(*slru->attach()).read_shared(8));
  }
  in_doomed_process([&](Slru::Client& own) {
    pages.back() = *own.read_shared(8);  // Letting go of the parent's changes nothing.
    die();
  });
  std::optional<Slru::SharedPage> counted = std::move(pages.back());
  pages.clear();
  const Child sharer([] { pause(); });  // Of the descriptor that has the kernel's lock.
  std::atomic<bool> edited = false;
  const std::jthread editor([&] { edited = put_page(client, 8, 7) == Status::ok; });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_FALSE(edited);
  counted.reset();
}

TEST_F(SlruLifetime, AReaderThatCannotBeCountedSaysWhy) {
  std::vector<Slru::Client> clients;
  std::vector<Slru::SharedPage> pages;
  while (pages.size() < 10) {
    pages.push_back(*clients.emplace_back(*slru->attach()).read_shared(8));
  }
  {
    const FileFaults restorer;
    detail::file_calls.openat = [](int, const char*, int, mode_t) { return errno = EMFILE, -1; };
    EXPECT_EQ(client.read_shared(8).status(), Status::system);
    EXPECT_EQ(errno, EMFILE);
  }
  pages.clear();
  EXPECT_EQ(put_page(client, 8, 7), Status::ok);
}

TEST_F(SlruLifetime, AnEditOfACleanPageIsUndone) {
  die_editing(1);
  EXPECT_EQ(get_page(client, 1), 2U);
  EXPECT_EQ(client.recover(), Status::ok);
}

TEST_F(SlruLifetime, EveryWaiterLearnsOfATornPageAndOthersAreSaved) {
  put_pages(7, 8);
  die_editing(7);
  run_threads(4, [&](unsigned i) {
    Slru::Client own = *slru->attach();
    EXPECT_EQ(i == 0   ? own.read_shared(7).status()
              : i == 1 ? own.read_exclusive(7).status()
              : i == 2 ? own.read(7, 0, {})
                       : own.write_back(7),
              Status::client_died);
  });
  EXPECT_EQ(put_page(client, 8, 70), Status::ok);
  EXPECT_EQ(client.flush(), Status::client_died);
  EXPECT_EQ(stored(8), 70U);
  put_pages(10, 30);
  EXPECT_EQ(client.recover(), Status::client_died);
  EXPECT_EQ(stored(7), 8U);

  EXPECT_EQ(put_page(client, 7, 71), Status::ok);
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(7), 71U);
}

TEST_F(SlruLifetime, ADeadClientsReadIsDoneAgain) {
  in_doomed_process([](Slru::Client& own) {
    detail::file_calls.pread = [](int, void*, std::size_t, off_t) -> ssize_t { return die(); };
    get_page(own, 0);
  });
  EXPECT_EQ(get_page(client, 0), 1U);
}

TEST_F(SlruLifetime, ADeadClientsWriteOrSyncIsDoneAgain) {
  for (const bool in_sync : {false, true}) {
    EXPECT_EQ(put_page(client, 8, in_sync ? 71 : 70), Status::ok);
    in_doomed_process([&](Slru::Client& own) {
      detail::file_calls.fsync = [](int) { return die(); };
      if (!in_sync) {
        detail::file_calls.pwrite = [](int, const void*, std::size_t, off_t) -> ssize_t {
          return die();
        };
      }
      static_cast<void>(own.flush());
    });
    const std::uint64_t before = client.stats().writes;
    EXPECT_EQ(in_sync ? client.recover() : Status::ok, Status::ok);
    EXPECT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(client.stats().writes, before + 1);
    EXPECT_EQ(stored(8), in_sync ? 71U : 70U);
  }
}

}  // namespace
}  // namespace bufmap::test
