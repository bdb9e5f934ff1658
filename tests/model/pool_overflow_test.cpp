// The overflow alone, where clients' keys collide.
#include <optional>

#include "model/pool_world.hpp"
#include "support/overflow.hpp"

namespace bufmap::test::pool_model {
namespace {

using detail::pool::Descriptor;
using detail::pool::kPinBit;
using detail::pool::kReadBit;
using detail::pool::Overflow;
using detail::pool::OverflowPins;

// It has more keys than entries.
struct WideOverflow {
  struct Lines {
    Overflow::Entry* spare_words(std::uint32_t /*client*/) const { return words; }

    mutable Overflow::Entry words[256 * kAlignment / sizeof(Overflow::Entry)];
  };

  BufferPool::Config config{.buffers = 512, .max_clients = 256};
  Descriptor all[512]{};
  Descriptor* descriptors = all;
  Lines map{};
  detail::pool::Control block{};
  detail::pool::Control* control = &block;
  Overflow table{*this, {}, {}};
};

TEST(PoolOverflowModel, ClientsThatWantOneEntryOfTheOverflowEachKeepTheirOwnBits) {
  search(
      [] {
        static std::optional<WideOverflow> wide;  // Each execution needs the same addresses.
        const Overflow& table = wide.emplace().table;
        const auto clients = colliding_clients(table, 256);
        ASSERT_TRUE(clients);
        const std::uint32_t low = clients->first, high = clients->second;
        OverflowPins first(table, low), second(table, high);
        OverflowPins::Hint hints[2] = {};
        if (model::choose(2) == 1) {  // A client's first claim is never a quick one.
          for (OverflowPins* const pins : {&first, &second}) {
            EXPECT_EQ(pins->add(0, kPinBit, hints[0]), Status::ok);
            pins->remove(0, kPinBit, hints[0]);
          }
        }
        const auto pass = [&] {
          EXPECT_EQ(first.add(0, kPinBit, hints[0]), Status::ok);
          model::require(table.bits(low, 0) == kPinBit, "a pin is lost");
          first.remove(0, kPinBit, hints[0]);
        };
        // The reader of a displaced entry, and its writer, cannot both miss the other.
        detail::Atomic<std::uint32_t> has_writer{0};
        bool reads = false, writes = false;
        const bool pin_first = model::choose(2) == 1;
        const auto read = [&] {
          EXPECT_EQ(second.add(0, pin_first ? kPinBit : kPinBit | kReadBit, hints[1]), Status::ok);
          if (pin_first) {
            second.add_lock(0, hints[1]);
          }
          reads = has_writer.load(detail::relaxed) == 0;
        };
        const auto write = [&] {
          has_writer.store(1, detail::relaxed);
          detail::fence(detail::seq_cst);
          writes = high >= table.clients() || (table.bits(high, 0) & kReadBit) == 0;
        };
        model::run({pass, read, write});
        model::require(!reads || !writes, "a writer missed a reader");
        model::require(table.bits(low, 0) == 0, "a pin has stayed");
        model::require(table.bits(high, 0) == (kPinBit | kReadBit), "a reader is lost");
      },
      2);
}

}  // namespace
}  // namespace bufmap::test::pool_model
