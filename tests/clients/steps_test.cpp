// What attaching and recovering cost, and what each sees of the other.
#include <vector>

#include "clients/structures.hpp"
#include "clients/timeline.hpp"

namespace bufmap::test {
namespace {

class Steps : public testing::TestWithParam<Structure> {
 protected:
  static Segment new_segment() { return *Segment::anonymous({.capacity = 1 << 21}); }

  static AnyClient fill(Segment& segment, std::size_t count) {
    const auto clients = std::make_shared<std::vector<AnyClient>>();
    while (clients->size() < count) {
      clients->push_back(*GetParam().attach(segment, count));
    }
    return clients;
  }

  static unsigned steps_to_fill(std::size_t count, bool over_the_dead) {
    Segment segment = new_segment();
    if (over_the_dead) {
      const Resident dead([&] { return fill(segment, count); });
    }
    const Timeline timeline;
    const AnyClient clients = fill(segment, count);
    return timeline.steps();
  }
};

TEST_P(Steps, AttachingGrowsWithTheClientsAlone) {
  EXPECT_LE(steps_to_fill(640, false), 15 * steps_to_fill(64, false));
}

TEST_P(Steps, RecoveringGrowsWithTheClientsAlone) {
  EXPECT_LE(steps_to_fill(640, true), 15 * steps_to_fill(64, true));
}

// One process stops at each step of recovering the only slot, while another tries to attach.
TEST_P(Steps, ASlotInRecoveryIsNotCalledLive) {
  bool waited = false;
  for (unsigned step = 0; !HasFailure(); ++step) {
    Segment segment = new_segment();
    Resident([&] { return fill(segment, 1); }).kill();
    Status seen = Status::ok;
    const Timeline timeline(step, [&] {
      Child rival([&] {
        const Timeline rivals_time;
        const Status status = GetParam().attach(segment, 1).status();
        _exit(-static_cast<int>(status));
      });
      seen = static_cast<Status>(-WEXITSTATUS(rival.wait()));
    });
    const Result<AnyClient> client = GetParam().attach(segment, 1);
    ASSERT_TRUE(client.ok());
    waited |= seen == Status::busy;
    if (seen == Status::too_many_clients || timeline.steps() <= step) {
      break;  // From here on the slot has a live client.
    }
    EXPECT_TRUE(seen == Status::ok || seen == Status::busy) << "at step " << step << ": " << seen;
  }
  EXPECT_TRUE(waited);
}

INSTANTIATE_TEST_SUITE_P(Clients, Steps, testing::ValuesIn(kStructures),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace bufmap::test
