// Storage that fails, and clients that die.
#include <csignal>

#include "fixture.hpp"
#include "support/clients.hpp"
#include "support/preemption.hpp"

namespace bufmap::test {
namespace {

class PoolFailures : public PoolTest {
 protected:
  PoolFailures() { make_relation(8); }

  // Runs `body` in a process, which it must end by calling die().
  void in_doomed_process(const std::function<void(PoolClient&)>& body) {
    Child child([&] {
      PoolClient client = attach();
      body(client);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
  }
  static void die() { std::raise(SIGKILL); }

  FileFaults faults;
};

TEST_F(PoolFailures, InterruptedAndPartialTransfersAreFinished) {
  PoolClient client = start(2);
  faults.choppy = true;
  for (std::uint32_t i = 0; i < 8; ++i) {
    set_value(client, block(i), i);
  }
  ASSERT_EQ(client.flush(), Status::ok);
  for (std::uint32_t i = 0; i < 8; ++i) {
    EXPECT_EQ(value_of(client, block(i)), i);
  }
}

TEST_F(PoolFailures, AFailedReadLeavesNoPage) {
  PoolClient client = start(1);
  faults.read.error = EIO;
  EXPECT_EQ(client.get(block(0)).status(), Status::read_failed);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(stats().used, 0U);
  faults.read.error = 0;
  EXPECT_EQ(value_of(client, block(0)), 0U);
}

TEST_F(PoolFailures, ATornLastPageIsAShortReadUntilItIsReplaced) {
  PoolClient client = start(1);
  std::filesystem::resize_file(directory / "1_2_7_0", 7 * kPageSize + 100);
  EXPECT_EQ(client.get(block(7)).status(), Status::short_read);
  EXPECT_EQ(client.extend(block(0))->tag(), block(7));
}

TEST_F(PoolFailures, AFailedReadWakesItsWaiters) {
  const PoolClient first = start(8);
  std::atomic<unsigned> started = 0;
  hooks.before_read = [&] {
    await([&] { return started == 4; });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  faults.read.error = EIO;
  run_threads(4, [&](unsigned) {
    PoolClient client = attach();
    ++started;
    EXPECT_EQ(client.get(block(0)).status(), Status::read_failed);
    EXPECT_EQ(errno, EIO);
  });
  EXPECT_EQ(stats().used, 0U);
}

TEST_F(PoolFailures, AFailedWriteKeepsThePageDirty) {
  for (const auto& [cause, status] :
       {std::pair(EIO, Status::write_failed), std::pair(ENOSPC, Status::no_space)}) {
    PoolClient client = start(1);
    const auto value = static_cast<std::uint64_t>(cause);
    set_value(client, block(0), value);
    faults.write.error = cause;
    EXPECT_EQ(client.get(block(1)).status(), status);
    EXPECT_EQ(errno, cause);
    EXPECT_EQ(client.flush(), status);
    EXPECT_EQ(errno, cause);
    EXPECT_EQ(stats().dirty, 1U);
    EXPECT_EQ(value_of(client, block(0)), value);
    faults.write.error = 0;
    EXPECT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(stored(block(0)), value);
  }
}

TEST_F(PoolFailures, AFullDiskFailsAnExtension) {
  PoolClient client = start(2);
  faults.write.error = ENOSPC;
  EXPECT_EQ(client.extend(block(0)).status(), Status::no_space);
  EXPECT_EQ(client.get(block(8)).status(), Status::no_such_page);
  faults.write.error = 0;
  EXPECT_EQ(client.extend(block(0))->tag(), block(8));
}

TEST_F(PoolFailures, PagesAreWrittenAgainAfterAFailedSync) {
  PoolClient client = start(2);
  set_value(client, block(0), 1);
  faults.sync.error = EIO;
  EXPECT_EQ(client.flush(), Status::sync_failed);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(stats().dirty, 1U);
  make_relation(8);  // As if the kernel had discarded the write.
  faults.sync.error = 0;
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(block(0)), 1U);
}

TEST_F(PoolFailures, AFailedSyncIsFinalOnlyIfAnEvictedPageWasAtStake) {
  for (const bool synced_since : {true, false}) {
    PoolClient client = start(1);
    set_value(client, block(0), 1);
    set_value(client, block(1), 1);
    if (synced_since) {
      ASSERT_EQ(client.flush(), Status::ok);
      set_value(client, block(1), 2);  // Or there would be nothing to sync.
    }
    faults.sync.error = EIO;
    EXPECT_EQ(client.flush(), synced_since ? Status::sync_failed : Status::writes_lost);
    faults.sync.error = 0;
    EXPECT_EQ(client.flush(), synced_since ? Status::ok : Status::writes_lost);
    EXPECT_EQ(client.flush(), synced_since ? Status::ok : Status::writes_lost);
  }
}

TEST_F(PoolFailures, AChangeDuringTheSyncStaysDirty) {
  PoolClient client = start(2);
  PoolClient other = attach();
  set_value(client, block(0), 1);
  hooks.before_sync = [&] { set_value(other, block(0), 2); };
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stats().dirty, 1U);
}

TEST_F(PoolFailures, AFailedTruncationKeepsDirtyPages) {
  PoolClient client = start(2);
  set_value(client, block(5), 1);
  faults.truncate.error = EIO;
  EXPECT_EQ(client.truncate(block(0), 2), Status::write_failed);
  EXPECT_EQ(errno, EIO);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(block(5)), 1U);
}

TEST_F(PoolFailures, IdleDeadClientsLeaveTheirSlotsFree) {
  PoolClient client = start(2);
  for (std::uint64_t i = 1; i <= 40; ++i) {
    in_doomed_process([&](PoolClient& doomed) {
      set_value(doomed, block(0), i);
      die();
    });
  }
  EXPECT_GT(*pool().recover(), 0U);
  EXPECT_EQ(stats().clients, 1U);
  EXPECT_EQ(value_of(client, block(0)), 40U);
}

TEST_F(PoolFailures, ADeadReaderOfAHotPageHoldsNoWriterUp) {
  PoolClient client = start(2);
  heat(client, block(0));
  in_doomed_process([](PoolClient& doomed) {
    const Page page = *doomed.get_shared(block(0));
    die();
  });
  {
    const Preemption signals;  // They must not keep the writer from asking.
    set_value(client, block(0), 1);
  }
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(client.flush(), Status::ok);
}

TEST_F(PoolFailures, AfterADeathDuringAReadItsWaiterReadsThePage) {
  PoolClient client = start(2);
  in_doomed_process([&](PoolClient& doomed) {
    hooks.before_read = die;
    EXPECT_FALSE(doomed.get(block(0)));
  });
  const Preemption signals;
  EXPECT_EQ(value_of(client, block(0)), 0U);
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(stats().used, 1U);
}

TEST_F(PoolFailures, AHalfChangedPageOfADeadWriterIsNeverWritten) {
  PoolClient client = start(2);
  in_doomed_process([](PoolClient& doomed) {
    Page page = *doomed.get_exclusive(block(0));
    page.modify()[100] ^= std::byte{1};
    die();
  });
  EXPECT_EQ(client.flush(), Status::client_died);
  EXPECT_EQ(pool().recover().status(), Status::client_died);
  for (std::uint32_t i = 1; i < 8; ++i) {
    EXPECT_EQ(value_of(client, block(i)), 0U);
  }
  EXPECT_EQ(stored(block(0)), 0U);
}

}  // namespace
}  // namespace bufmap::test
