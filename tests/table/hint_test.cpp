// What the hint lookup promises: it is right for what a quiet table holds, and gives nothing but
// ids.
#include <atomic>
#include <bit>
#include <numeric>
#include <random>
#include <thread>

#include "support/scale.hpp"
#include "table/bare_table.hpp"
#include "table/fixture.hpp"
#include "table/hint_words.hpp"

namespace bufmap::test {
namespace {

struct Shape {
  const char* name;
  Tag (*tag)(std::uint32_t number);

  friend std::ostream& operator<<(std::ostream& out, const Shape& s) { return out << s.name; }
};

class TableHintShape : public testing::TestWithParam<Shape> {};

// Replaces every entry again and again, in random order, and gives each the id `id_of(index)`.
// Returns the fewest words that the array had after any pass, as a share of the entries.
template <class IdOf>
double expect_right_hints_under_churn(const Shape& shape, IdOf id_of) {
  constexpr std::uint32_t kCapacity = 3000;
  Placed<Table> table({kCapacity, 1});
  Table::Client client = *table->attach();
  std::vector<Tag> tags(kCapacity);
  std::vector<BufferId> hints(kCapacity);
  std::vector<std::uint32_t> order(kCapacity);
  std::iota(order.begin(), order.end(), 0);
  std::size_t fewest_words = kCapacity;
  for (std::uint32_t pass = 0; pass < (kSlowBuild ? 3 : 20); ++pass) {
    std::shuffle(order.begin(), order.end(), std::mt19937(pass));
    for (const std::uint32_t i : order) {
      EXPECT_EQ(client.erase(tags[i]).has_value(), pass != 0);
      tags[i] = shape.tag(pass * kCapacity + i);
      EXPECT_TRUE(inserted(client, tags[i], id_of(i)));
    }
    EXPECT_EQ(client.lookup_hint_batch(tags, hints), Status::ok);
    std::uint32_t right = 0;
    for (std::uint32_t i = 0; i < kCapacity; ++i) {
      EXPECT_EQ(client.lookup_hint(tags[i]).value_or(BUFMAP_NONE), hints[i]);
      right += hints[i] == id_of(i) ? 1U : 0U;
    }
    EXPECT_GE(right, kCapacity * 999 / 1000) << "pass " << pass;
    fewest_words = std::min(fewest_words, hint_census(table.memory(), table->config()).words);
  }
  for (const Tag& tag : tags) {
    client.erase(tag);
  }
  if (id_of(kCapacity - 1) == kCapacity - 1) {  // Larger ids put the array out of use.
    EXPECT_EQ(hint_census(table.memory(), table->config()), HintCensus{});
  }
  return static_cast<double>(fewest_words) / kCapacity;
}

TEST_P(TableHintShape, IsRightAndMostlyFromTheArrayFreshOrAged) {
  const auto index = [](std::uint32_t i) { return static_cast<BufferId>(i); };
  EXPECT_GT(expect_right_hints_under_churn(GetParam(), index), 0.94);
}

TEST_P(TableHintShape, IsRightWithIdsFarAboveTheCapacity) {
  expect_right_hints_under_churn(
      GetParam(), [](std::uint32_t i) { return INT32_MAX - static_cast<BufferId>(i); });
  expect_right_hints_under_churn(
      GetParam(), [](std::uint32_t i) { return static_cast<BufferId>(i << i % 2 * 16); });
}

INSTANTIATE_TEST_SUITE_P(
    Each, TableHintShape,
    testing::Values(Shape{"OneRun", [](std::uint32_t n) { return page(n); }},
                    Shape{"EightRuns", [](std::uint32_t n) { return page(n / 8, n % 8); }},
                    Shape{"EveryThousandthBlock", [](std::uint32_t n) { return page(n * 1024); }},
                    Shape{"OneRelation", [](std::uint32_t n) { return page(n * n); }},
                    Shape{"ConsecutiveRelations", [](std::uint32_t n) { return page(0, n); }},
                    Shape{"OnlyBlockZero", [](std::uint32_t n) { return page(0, n * n); }},
                    Shape{"ThreeBlocksEach",
                          [](std::uint32_t n) { return page(n % 3, n / 3 * (n / 3)); }},
                    Shape{"OneBlockInEachDatabase",
                          [](std::uint32_t n) {
                            return Tag{1, n * n, 1, 0, 0};
                          }}),
    testing::PrintToStringParamName());

// In the end the buckets are wiped, so only a word can give the answer.
TEST(TableHint, APageKeepsItsWordWhileAllOthersComeAndGo) {
  Placed<Table> table({64, 1});
  Table::Client client = *table->attach();
  fill(client, 64);
  for (std::uint32_t n = 1; n < scaled(100'000); ++n) {
    const std::optional<BufferId> id = client.erase(n < 64 ? page(n) : page(0, 100'000 + n - 63));
    ASSERT_TRUE(id && inserted(client, page(0, 100'000 + n), *id));
  }
  ASSERT_EQ(client.replace(page(0), 0, 5)->value_or(BUFMAP_NONE), 0);
  std::ranges::fill(bucket_memory(table), std::byte{0});
  EXPECT_EQ(client.lookup_hint(page(0)), 5);
}

// Fingerprints are shortest at the limit, and mislead most when half of the entries have no word.
// Only a slice of the array is filled.
TEST(TableHint, ACrowdedSetHidesNoTagAsItFillsOrEmpties) {
  constexpr std::size_t kCapacity = 300;
  Placed<Table> table({kCapacity, 1});
  Table::Client client = *table->attach();
  detail::HintArray::Flag unused{};
  std::vector<detail::WordSet> sets(kCapacity);
  const detail::HintArray alike(unused, reinterpret_cast<std::byte*>(sets.data()), kCapacity);
  std::vector<Tag> tags;
  const auto hidden = [&] {
    return std::ranges::count_if(tags, [&](const Tag& tag) { return !client.lookup_hint(tag); });
  };
  for (std::uint32_t block = 1; tags.size() < kCapacity; ++block) {
    const detail::HintArray::Place place = alike.place(page(block));
    if (place.set == sets.data() && alike.candidates(place) == 0) {
      ASSERT_TRUE(inserted(client, page(block), static_cast<BufferId>(tags.size())));
      tags.push_back(page(block));
      ASSERT_EQ(hidden(), 0) << "of " << tags.size();
    }
  }
  while (!tags.empty()) {
    ASSERT_TRUE(client.erase(tags.back()));
    tags.pop_back();
    ASSERT_EQ(hidden(), 0) << "of " << tags.size();
  }
}

TEST(TableHint, IsRightInTheLargestArray) {
  using detail::HintArray;
  constexpr std::uint32_t kCapacity = HintArray::kMaxCapacity;
  ASSERT_EQ(HintArray::bytes(kCapacity + 1), 0U);
  if (kSlowBuild) {
    GTEST_SKIP() << "it is 16 million steps of plain arithmetic";
  }
  const SharedMemory memory(HintArray::bytes(kCapacity));
  std::ranges::fill(memory.span(), std::byte{0});
  HintArray::Flag unused{};
  const HintArray hints(unused, memory.span().data(), kCapacity);
  const void* slice_end = &memory.span()[HintArray::bytes(kCapacity) / 64];
  std::vector<HintArray::Place> places;
  std::mt19937 random;
  for (std::uint32_t n = 0; n < kCapacity; ++n) {
    const HintArray::Place place =
        hints.place(page(static_cast<std::uint32_t>(random()), n % 1000));
    if (static_cast<const void*>(place.set) < slice_end) {
      if (const unsigned empty = place.set->matches(0); empty != 0 && places.size() % 2 == 0) {
        const std::uint32_t word = hints.word(place, static_cast<BufferId>(places.size()));
        place.set->words[std::countr_zero(empty)].store(word, detail::relaxed);
      }
      places.push_back(place);
    }
  }
  std::size_t wrong = 0;
  for (std::size_t id = 0; id < places.size(); ++id) {
    const unsigned ways = hints.candidates(places[id]);
    wrong += std::has_single_bit(ways) &&
             hints.buffer(places[id], detail::first_node(ways)) != static_cast<BufferId>(id);
  }
  EXPECT_GT(wrong, 0U);
  EXPECT_LT(wrong, places.size() / 200);
}

TEST(TableHint, RacingWritersOfTheSameTagsLeaveNoWordBehind) {
  Placed<Table> table({64, 3});
  std::atomic<std::uint32_t> newest = 0;
  const auto write = [&] {
    Table::Client client = *table->attach();
    for (std::uint32_t i = 0; i < scaled(100'000); ++i) {
      const Tag tag = page(newest++ / 4);
      EXPECT_TRUE(client.insert(tag, 1).ok());
      EXPECT_TRUE(client.replace(tag, 1, 2).ok());
      client.erase(tag);
    }
  };
  { const std::jthread first(write), second(write), third(write); }
  ASSERT_EQ(table->stats().size, 0U);
  EXPECT_EQ(hint_census(table.memory(), table->config()).words, 0U);
}

TEST(TableHint, FollowsALongChainAndForgetsWhatIsErased) {
  Placed<Table> table({100, 1, 42});
  Table::Client client = *table->attach();
  const std::vector<Tag> tags = colliding(*table, 100);
  // No word holds these ids, so every hint walks the chain.
  const auto id_of = [](std::size_t i) { return INT32_MAX - static_cast<BufferId>(i); };
  for (std::size_t i = 0; i < tags.size(); ++i) {
    ASSERT_TRUE(inserted(client, tags[i], id_of(i)));
  }
  for (std::size_t i = 0; i < tags.size(); ++i) {
    EXPECT_EQ(client.lookup_hint(tags[i]), id_of(i));
    client.erase(tags[i]);
    EXPECT_EQ(client.lookup_hint(tags[i]), std::nullopt);
  }
}

TEST(TableHint, ABatchNeedsRoomForItsAnswers) {
  Placed<Table> table({8, 1});
  const Tag tags[2] = {page(0), page(1)};
  BufferId answer[1] = {5};
  EXPECT_EQ(table->attach()->lookup_hint_batch(tags, answer), Status::short_buffer);
  EXPECT_EQ(answer[0], 5);
}

// A node that is being claimed or erased holds a client's number where an entry holds its id.
void expect_only_ids_beside_writers(BufferId first_id) {
  Placed<Table> table({16, 2});
  const std::vector<Tag> tags = colliding(*table, 12);
  std::atomic<bool> done = false;
  std::jthread writer([&] {
    Table::Client client = *table->attach();
    for (std::uint32_t i = 0; i < scaled(200'000); ++i) {
      EXPECT_TRUE(client.insert(tags[i % 12], first_id).ok());
      EXPECT_TRUE(client.replace(tags[i * 7 % 12], first_id, first_id + 1).ok());
      client.erase(tags[(i + 4) % 12]);
    }
    done = true;
  });
  const Table::Client reader = *table->attach();
  for (std::size_t i = 0; !done; ++i) {
    const BufferId hint = reader.lookup_hint(tags[i % 12]).value_or(first_id);
    ASSERT_TRUE(hint == first_id || hint == first_id + 1) << hint;
  }
}

TEST(TableHint, GivesOnlyBufferIdsBesideWriters) {
  expect_only_ids_beside_writers(30);
  expect_only_ids_beside_writers(INT32_MAX - 1);  // The buckets answer for these.
}

}  // namespace
}  // namespace bufmap::test
