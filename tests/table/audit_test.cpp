// Statistics, and that the invariant check sees damage.
#include <sys/mman.h>

#include <string>

#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

using detail::Node;
using detail::State;

// Six entries in the last bucket: four at home, and two chained in other buckets' nodes.
class TableAudit : public testing::Test {
 protected:
  TableAudit() {
    for (const Tag& tag : tags_) {
      EXPECT_TRUE(inserted(client_, tag, 1));
    }
  }

  detail::Bucket* buckets() {
    return reinterpret_cast<detail::Bucket*>(bucket_memory(table_).data());
  }
  detail::Bucket& crowded() { return buckets()[bucket_count_ - 1]; }
  detail::ChainField chain() const {
    return detail::ChainField(bucket_count_ * detail::kBucketNodes);
  }
  detail::Link head() { return chain().head(crowded().control()); }
  Node chain_head() {
    const detail::Link index = head() - 1;
    return {buckets()[index / detail::kBucketNodes], index % detail::kBucketNodes};
  }

  std::string problem() {
    const char* text = nullptr;
    const Status status = table_->check(&text);
    return status == Status::corrupt ? text : message(status);
  }

  Placed<Table> table_{{.capacity = 64, .max_clients = 1}};
  Table::Client client_ = *table_->attach();
  std::vector<Tag> tags_ = colliding(*table_, 6);
  std::size_t bucket_count_ = table_->stats().buckets;
};

TEST_F(TableAudit, StatisticsDescribeTheBuckets) {
  const Table::Stats stats = table_->stats();
  EXPECT_EQ(stats.capacity, 64U);
  EXPECT_EQ(stats.size, 6U);
  EXPECT_EQ(stats.clients, 1U);
  EXPECT_EQ(stats.overflowed, 2U);
  EXPECT_EQ(stats.longest_chain, 6U);
  EXPECT_EQ(stats.chain_lengths[6], 1U);
  EXPECT_EQ(stats.chain_lengths[0], stats.buckets - 1);
  EXPECT_EQ(stats.retries, 0U);
  EXPECT_EQ(stats.retired, 0U);
}

TEST_F(TableAudit, ReadingNeedsNoWriteAccess) {
  const Memory memory = table_.memory();
  ASSERT_EQ(mprotect(memory.data(), memory.size(), PROT_READ), 0);
  const Table reopened = *Table::open(memory);
  EXPECT_EQ(reopened.stats().size, 6U);
  EXPECT_TRUE(is_sound(reopened));
  std::vector<BufferId> buffers(tags_.size());
  EXPECT_EQ(client_.lookup_batch(tags_, buffers), Status::ok);
  EXPECT_EQ(buffers, std::vector<BufferId>(6, 1));
  EXPECT_EQ(client_.lookup(tags_[4]), 1);
  EXPECT_EQ(client_.lookup(page(0, 1)), std::nullopt);
  EXPECT_EQ(entries_of(client_).size(), 6U);
  ASSERT_EQ(mprotect(memory.data(), memory.size(), PROT_READ | PROT_WRITE), 0);
}

TEST_F(TableAudit, SeesADuplicate) {
  chain_head().write_key(detail::Key::of(tags_[0]));
  EXPECT_EQ(problem(), "two entries have the same tag");
}

TEST_F(TableAudit, SeesAMisplacedEntry) {
  Tag stranger = page(0);
  while (detail::hash(detail::Key::of(stranger), detail::salt(0)) > UINT64_MAX / 2) {
    ++stranger.block;
  }
  Node(crowded(), 0).write_key(detail::Key::of(stranger));
  EXPECT_EQ(problem(), "an entry is in the wrong bucket");
}

TEST_F(TableAudit, SeesACycle) {
  chain_head().set_state(State::chained(1, head()));
  EXPECT_EQ(problem(), "a chain has a cycle, or a link to a node that is not chained");
  EXPECT_DEATH(client_.lookup(tags_[4]), "a chain is damaged");
}

TEST_F(TableAudit, SeesALinkPastTheEnd) {
  chain_head().set_state(State::chained(1, 1'000'000));
  EXPECT_EQ(problem(), "a chain has a cycle, or a link to a node that is not chained");
}

TEST_F(TableAudit, SeesAClearedFilter) {
  const detail::Control control = crowded().control();
  const detail::Control emptied = chain().with_head(control, detail::kNoLink);
  ASSERT_TRUE(crowded().replace_control(control, chain().with_head(emptied, head())));
  EXPECT_EQ(problem(), "a chained entry is missing from its bucket's filter");
}

TEST_F(TableAudit, SeesALeakedNode) {
  Node(buckets()[bucket_count_ / 2], 0).set_state(State::claimed(0));
  EXPECT_EQ(problem(), "a node is neither free, nor an entry, nor held by a client");
  EXPECT_EQ(table_->stats().retired, 1U);
}

TEST_F(TableAudit, SeesALostEntry) {
  Node(crowded(), 0).set_state(State::free());
  EXPECT_EQ(problem(), "the clients' counts do not add up to the entries");
}

}  // namespace
}  // namespace bufmap::test
