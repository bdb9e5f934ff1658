// How many pins the overflow takes, and what happens past that.
#include <csignal>
#include <deque>

#include "fixture.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"
#include "support/overflow.hpp"

namespace bufmap::test {
namespace {

using detail::SharedPool;
using detail::pool::kPinBit;
using detail::pool::kSeats;
using detail::pool::kSlots;
using detail::pool::OverflowPins;
using Pages = std::vector<Page>;

constexpr std::uint32_t kSmallPage = 512;

Status add_pin(OverflowPins& pins, BufferId buffer) {
  OverflowPins::Hint hint = 0;
  return pins.add(buffer, kPinBit, hint);
}

// The pins that are taken before the first refusal. next(n) is the client and buffer of each.
template <class Next>
std::size_t pins_taken(std::size_t buffers, std::uint32_t clients, std::size_t most, Next next) {
  Placed<BufferPool> pool({buffers, clients, kSmallPage});
  const SharedPool shared = *SharedPool::open(pool.memory());
  std::deque<OverflowPins> pins;
  for (std::uint32_t client = 0; client < clients; ++client) {
    pins.emplace_back(shared.overflow, client);
  }
  std::size_t taken = 0;
  for (; taken < most; ++taken) {
    const auto [client, buffer] = next(taken);
    if (add_pin(pins[client], static_cast<BufferId>(buffer)) != Status::ok) {
      break;
    }
  }
  return taken;
}

TEST(PoolOverflow, TakesEveryPinOfAFewClientsOrOfASmallPool) {
  struct Shape {
    std::size_t buffers;
    std::uint32_t max_clients, pinning;
  };
  for (const auto [buffers, clients, pinning] :
       {Shape{256, 256, 256}, {128, 4096, 4096}, {20'000, 256, 20}, {20'000, 20, 20}}) {
    // The highest clients' keys are the ones that collide.
    const auto next = [count = buffers, last = clients - 1](std::size_t n) {
      return std::pair(last - n / count, n % count);
    };
    EXPECT_EQ(pins_taken(buffers, clients, buffers * pinning, next), buffers * pinning) << buffers;
  }
}

// No two of these pins share an entry.
TEST(PoolOverflow, TakesTwoPinsForEachBufferAndSixForEachClient) {
  for (const std::size_t buffers : {4096U, 100'000U}) {
    constexpr std::uint32_t kClients = 256;
    const auto next = [](std::size_t n) { return std::pair(n % kClients, n / kClients * 32); };
    const std::size_t taken = pins_taken(buffers, kClients, buffers / 32 * kClients, next);
    EXPECT_GE(taken, 2 * buffers + std::size_t{6} * kClients);
    EXPECT_LT(taken, 3 * buffers);
  }
}

TEST(PoolOverflow, KeepsADisplacedEntryOnceItsHomeIsEmpty) {
  Placed<BufferPool> pool({512, 1024, kSmallPage});
  const detail::pool::Overflow table = SharedPool::open(pool.memory())->overflow;
  const auto clients = colliding_clients(table, 1024);
  ASSERT_TRUE(clients);
  const auto [low, high] = *clients;
  OverflowPins first(table, low), second(table, high);
  OverflowPins::Hint hints[2] = {};
  ASSERT_EQ(add_pin(first, 0), Status::ok);
  ASSERT_EQ(second.add(0, kPinBit, hints[0]), Status::ok);
  first.remove(0, kPinBit, 0);
  ASSERT_EQ(second.add(1, kPinBit, hints[1]), Status::ok);
  EXPECT_EQ(table.bits(high, 0), kPinBit);
  EXPECT_EQ(table.bits(high, 1), kPinBit);

  second.add_lock(1, hints[1]);
  second.remove(0, kPinBit, hints[0]);
  EXPECT_EQ(table.bits(high, 0), 0U);
  EXPECT_EQ(table.bits(high, 1), kPinBit | detail::pool::kReadBit);
}

// Every seat is taken, as if by clients that stopped there. The client's slots are taken too.
class FullOverflow : public testing::Test {
 protected:
  static constexpr std::uint32_t kBuffers = 1024, kClients = 256, kBlocks = 64, kFirstFiller = 8;

  FullOverflow() {
    Pages pages(kBlocks);
    EXPECT_EQ(client.extend(block(0), pages), Status::ok);
    pages.clear();
    set_seats(2 * kClients);
    for (std::uint32_t i = 0; i < kSlots; ++i) {
      slotted.push_back(*client.get(block(0)));
    }
  }

  void set_seats(detail::pool::Seat holder) const {
    for (BufferId buffer = 0; buffer < shared.buffers; ++buffer) {
      for (unsigned seat = 0; seat < kSeats; ++seat) {
        shared.descriptor(buffer).set_seat(seat, holder);
      }
    }
  }
  void fill() const {
    for (std::uint32_t slot = kFirstFiller; slot < kClients; ++slot) {
      OverflowPins filler(shared.overflow, slot);
      for (BufferId buffer = 0; buffer < shared.buffers; buffer += 16) {
        static_cast<void>(add_pin(filler, buffer));
      }
    }
  }
  void empty() const {
    for (std::uint32_t slot = kFirstFiller; slot < kClients; ++slot) {
      shared.overflow.forget(slot);
    }
  }

  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), kSmallPage);
  Placed<BufferPool> pool{{kBuffers, kClients, kSmallPage}};
  const SharedPool shared = *SharedPool::open(pool.memory());
  PoolClient client = *pool->attach(files);
  Pages slotted;
};

TEST_F(FullOverflow, RefusesAPinAndLeavesNothingBehind) {
  fill();
  const std::uint64_t pins = pool->stats().pins;
  Pages batch(4);
  EXPECT_EQ(client.get(block(1)).status(), Status::too_many_pins);
  EXPECT_EQ(client.get_shared(block(1)).status(), Status::too_many_pins);
  EXPECT_EQ(client.get_exclusive(block(1)).status(), Status::too_many_pins);
  EXPECT_EQ(client.get_range(block(1), batch), Status::too_many_pins);
  EXPECT_EQ(pool->stats().pins, pins);
  EXPECT_TRUE(pool->attach(files)->get_exclusive(block(1))) << "a free slot will do";
  empty();
  EXPECT_TRUE(client.get_exclusive(block(1)));
}

TEST_F(FullOverflow, RefusesNoClientThatHasAFreeSlot) {
  const Page listed = *client.get(block(0));
  fill();
  for (std::uint32_t i = 0; i < 2 * kSlots; ++i) {
    Page& page = slotted[std::size_t{i} * 7 % kSlots];
    page.release();
    ASSERT_TRUE(client.get_exclusive(block(kBlocks - 1)));
    ASSERT_TRUE(client.extend(block(0)));
    page = *client.get_shared(block(1 + i));
  }
}

// The serial numbers in the names of its pins wrap many times.
TEST_F(FullOverflow, NeverOverlooksTheOneFreeSlot) {
  slotted.pop_back();
  fill();
  for (std::uint32_t i = 0; i < 100'000; ++i) {
    ASSERT_TRUE(client.get_exclusive(block(1))) << i;
  }
}

TEST_F(FullOverflow, GivesBackThePlacesOfAnExtensionThatFails) {
  Pages added(3);
  const std::uint64_t pins = pool->stats().pins;
  Storage broken = files;
  broken.write = [](void*, const Tag*, const void*) -> int { return BUFMAP_E_NO_SPACE; };
  PoolClient other = *pool->attach(broken);
  Pages others(kSlots);
  for (Page& page : others) {
    page = *other.get(block(0));
  }
  EXPECT_EQ(other.extend(block(0), added), Status::no_space);
  EXPECT_EQ(pool->stats().pins, pins + kSlots);
}

TEST_F(FullOverflow, FailsNoChangeOfAHeldPinsLock) {
  Page page = *client.get_exclusive(block(1));
  fill();
  PoolClient other = *pool->attach(files);
  page.downgrade();
  EXPECT_FALSE(other.get(block(1))->try_lock());
  page.unlock();
  EXPECT_TRUE(other.get(block(1))->try_lock());
  EXPECT_EQ(shared.overflow.bits(0, page.buffer()), kPinBit);
  page.lock_shared();
  EXPECT_TRUE(page.try_upgrade());
}

TEST_F(FullOverflow, FailsAMissOrAnExtensionAndFreesItsBuffers) {
  set_seats(0);
  ASSERT_EQ(client.flush(), Status::ok);
  ASSERT_EQ(client.forget(Range::blocks(block(1))), Status::ok);
  set_seats(2 * kClients);
  fill();
  EXPECT_EQ(client.get_shared(block(1)).status(), Status::too_many_pins);
  EXPECT_EQ(client.get_exclusive(block(1)).status(), Status::too_many_pins);
  slotted.pop_back();  // The first new page has a place.
  Pages added(3);
  EXPECT_EQ(client.extend(block(0), added), Status::too_many_pins);
  EXPECT_FALSE(added[0] || added[1] || added[2]);
  EXPECT_EQ(*client.size(block(0)), kBlocks);

  empty();
  set_seats(0);
  slotted.clear();
  EXPECT_EQ(pool->stats().pins, 0U);
  EXPECT_EQ(pool->stats().used, 1U);
  Pages all(kBuffers - kBlocks), old(kBlocks);
  EXPECT_EQ(client.get_range(block(0), old), Status::ok);
  EXPECT_EQ(client.extend(block(0), all), Status::ok);
}

TEST_F(FullOverflow, IsEmptiedOfTheDeadByWhoeverIsRefused) {
  for (const bool writes : {false, true}) {
    set_seats(2 * kClients);  // They are the last client's, so its recovery frees them.
    Child child([&] {
      std::deque<PoolClient> doomed;
      for (std::uint32_t slot = 1; slot < kClients; ++slot) {
        doomed.push_back(*pool->attach(files));
      }
      fill();
      std::raise(SIGKILL);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
    shared.control->last_full_look.store(0, detail::relaxed);  // As if a period had passed.
    EXPECT_TRUE(writes ? client.get_exclusive(block(1)) : client.try_get(block(1)));
    EXPECT_EQ(pool->stats().clients, 1U);
  }
}

}  // namespace
}  // namespace bufmap::test
