// The C API, and its errors.
#include <bufmap/bufmap.h>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

class TableCApi : public testing::Test {
 protected:
  TableCApi() {
    EXPECT_EQ(bufmap_table_create(base_, bytes_, 100, 2, nullptr), BUFMAP_OK);
    EXPECT_EQ(bufmap_attach(base_, bytes_, &client_), BUFMAP_OK);
  }
  ~TableCApi() override { bufmap_detach(client_); }

  static int attach_error(void* memory, std::size_t bytes) {
    auto* client = reinterpret_cast<bufmap_client*>(&bytes);
    const int code = bufmap_attach(memory, bytes, &client);
    EXPECT_EQ(client, nullptr);
    return code;
  }

  std::size_t bytes_ = bufmap_table_bytes(100, 2, nullptr);
  SharedMemory memory_{bytes_};
  std::byte* base_ = memory_.span().data();
  bufmap_client* client_ = nullptr;
  Tag tag_ = page(1);
};

TEST_F(TableCApi, ResultsFollowTheHeader) {
  EXPECT_EQ(bufmap_lookup(client_, &tag_), BUFMAP_NONE);
  EXPECT_EQ(bufmap_insert(client_, &tag_, 0), BUFMAP_NONE);
  EXPECT_EQ(bufmap_insert(client_, &tag_, 5), 0);
  EXPECT_EQ(bufmap_erase_if(client_, &tag_, 5), 0);
  const Tag tags[] = {page(2), tag_};
  std::int32_t buffers[2];
  bufmap_lookup_batch(client_, tags, 2, buffers);
  EXPECT_EQ(buffers[0], BUFMAP_NONE);
  EXPECT_EQ(buffers[1], 0);
  EXPECT_EQ(bufmap_visit(
                client_, [](void*, const Tag*, std::int32_t) { return 42; }, nullptr),
            42);
  EXPECT_EQ(bufmap_erase(client_, &tag_), 0);
  EXPECT_EQ(bufmap_erase(client_, &tag_), BUFMAP_NONE);
  EXPECT_EQ(bufmap_erase_if(client_, &tag_, 0), BUFMAP_NONE);
}

TEST_F(TableCApi, HintsFollowAReplace) {
  EXPECT_EQ(bufmap_replace(client_, &tag_, 3, 4), BUFMAP_NONE);
  EXPECT_EQ(bufmap_insert(client_, &tag_, 3), BUFMAP_NONE);
  EXPECT_EQ(bufmap_lookup_hint(client_, &tag_), 3);
  EXPECT_EQ(bufmap_replace(client_, &tag_, 3, 4), 3);
  EXPECT_EQ(bufmap_replace(client_, &tag_, 3, 5), 4);
  const Tag tags[] = {page(2), tag_};
  std::int32_t buffers[2];
  bufmap_lookup_hint_batch(client_, tags, 2, buffers);
  EXPECT_EQ(buffers[0], BUFMAP_NONE);
  EXPECT_EQ(buffers[1], 4);
}

TEST_F(TableCApi, CreateNamesEachFault) {
  EXPECT_EQ(bufmap_table_create(nullptr, bytes_, 100, 2, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_table_create(base_, bytes_ - 1, 100, 2, nullptr), BUFMAP_E_SHORT_MEMORY);
  EXPECT_EQ(bufmap_table_create(base_ + 64, bytes_, 100, 2, nullptr), BUFMAP_E_MISALIGNED);
  EXPECT_EQ(bufmap_table_create(base_, bytes_, 0, 2, nullptr), BUFMAP_E_BAD_CAPACITY);
  EXPECT_EQ(bufmap_table_create(base_, bytes_, 100, 0, nullptr), BUFMAP_E_BAD_MAX_CLIENTS);
  EXPECT_EQ(bufmap_table_create(base_, bytes_, SIZE_MAX, 2, nullptr), BUFMAP_E_SIZE_OVERFLOW);
  const bufmap_table_options future{0, {0, 0, 1}};
  EXPECT_EQ(bufmap_table_create(base_, bytes_, 100, 2, &future), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_table_bytes(100, 2, &future), 0U);
  EXPECT_EQ(bufmap_table_bytes(SIZE_MAX, 2, nullptr), 0U);
  EXPECT_EQ(bufmap_table_check(base_, bytes_, nullptr), BUFMAP_OK) << "a refusal writes nothing";
}

TEST_F(TableCApi, CreateInZerosWritesOnlyTheHeader) {
  constexpr std::size_t kCapacity = 10'000;
  const std::size_t bytes = bufmap_table_bytes(kCapacity, 2, nullptr);
  const SharedMemory zeros(bytes), cleared(bytes);
  std::ranges::fill(zeros.span(), std::byte{0});
  ASSERT_EQ(bufmap_table_create(cleared.data(), bytes, kCapacity, 2, nullptr), BUFMAP_OK);
  zeros.span()[bytes / 2] = cleared.span()[bytes / 2] = std::byte{1};
  EXPECT_EQ(bufmap_table_create_in_zeros(zeros.data(), bytes, kCapacity, 2, nullptr), BUFMAP_OK);
  EXPECT_TRUE(std::ranges::equal(zeros.span(), cleared.span()));
}

TEST_F(TableCApi, CreateInZerosAllocatesTheBuckets) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user ignores MADV_POPULATE_WRITE";
#endif
  constexpr std::size_t kCapacity = 100'000;
  const std::size_t bytes = bufmap_table_bytes(kCapacity, 2, nullptr);
  void* fresh = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(fresh, MAP_FAILED);
  EXPECT_EQ(bufmap_table_create_in_zeros(fresh, bytes, kCapacity, 2, nullptr), BUFMAP_OK);
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> resident(bytes / 8 * 7 / page);  // The hints take less than an eighth.
  EXPECT_EQ(mincore(fresh, resident.size() * page, resident.data()), 0);
  EXPECT_EQ(std::ranges::count(resident, 0), 0);
  munmap(fresh, bytes);
}

TEST_F(TableCApi, CreateInZerosNamesFaultsAndClearsAnEarlierTable) {
  const auto create = [](void* memory, std::size_t bytes, std::size_t capacity) {
    return bufmap_table_create_in_zeros(memory, bytes, capacity, 2, nullptr);
  };
  const SharedMemory other(bytes_);
  std::ranges::fill(other.span(), std::byte{0});
  EXPECT_EQ(create(nullptr, bytes_, 100), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(create(other.data(), bytes_ - 1, 100), BUFMAP_E_SHORT_MEMORY);
  EXPECT_EQ(create(other.data(), bytes_, 0), BUFMAP_E_BAD_CAPACITY);

  ASSERT_EQ(bufmap_insert(client_, &tag_, 1), BUFMAP_NONE);
  std::ranges::copy(memory_.span(), other.span().begin());
  ASSERT_EQ(create(other.data(), bytes_, 100), BUFMAP_OK);
  EXPECT_EQ(Table::open(other.span())->stats().size, 0U);
}

TEST_F(TableCApi, AttachNamesEachFault) {
  EXPECT_EQ(bufmap_attach(base_, bytes_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(attach_error(nullptr, bytes_), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(attach_error(base_, 0), BUFMAP_E_SHORT_MEMORY);
  EXPECT_EQ(attach_error(base_, bytes_ - 1), BUFMAP_E_SHORT_MEMORY);
  EXPECT_EQ(attach_error(base_ + 8, bytes_ - 8), BUFMAP_E_MISALIGNED);
  EXPECT_EQ(attach_error(SharedMemory(bytes_).data(), bytes_), BUFMAP_E_FOREIGN_MEMORY);

  const auto with_flipped = [&](std::size_t offset) {
    base_[offset] ^= std::byte{2};
    const int code = attach_error(base_, bytes_);
    base_[offset] ^= std::byte{2};
    return code;
  };
  EXPECT_EQ(with_flipped(8), BUFMAP_E_LAYOUT_VERSION);
  EXPECT_EQ(with_flipped(16), BUFMAP_E_CORRUPT);

  bufmap_client* second = nullptr;
  ASSERT_EQ(bufmap_attach(base_, bytes_, &second), BUFMAP_OK);
  EXPECT_EQ(attach_error(base_, bytes_), BUFMAP_E_TOO_MANY_CLIENTS);
  bufmap_detach(second);
}

TEST_F(TableCApi, OperationsRefuseBadArguments) {
  EXPECT_EQ(bufmap_insert(client_, &tag_, -1), BUFMAP_E_NEGATIVE_ID);
  EXPECT_EQ(bufmap_erase_if(client_, &tag_, -1), BUFMAP_E_NEGATIVE_ID);
  EXPECT_EQ(bufmap_lookup(nullptr, &tag_), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_lookup(client_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_insert(client_, nullptr, 1), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_erase(nullptr, &tag_), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_erase_if(client_, nullptr, 1), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_visit(client_, nullptr, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_erase_range(client_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_table_get_stats(base_, bytes_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_table_recover(nullptr, bytes_), BUFMAP_E_NULL_ARGUMENT);
  std::int32_t buffer = 0;
  bufmap_lookup_batch(client_, nullptr, 1, &buffer);
  EXPECT_EQ(buffer, BUFMAP_E_NULL_ARGUMENT);
  buffer = 0;
  bufmap_lookup_hint_batch(nullptr, &tag_, 1, &buffer);
  EXPECT_EQ(buffer, BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_lookup_hint(client_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_replace(nullptr, &tag_, 1, 2), BUFMAP_E_NULL_ARGUMENT);
  bufmap_detach(nullptr);
}

TEST_F(TableCApi, CheckExplainsAnError) {
  const char* problem = nullptr;
  EXPECT_EQ(bufmap_table_check(base_, bytes_ - 1, &problem), BUFMAP_E_SHORT_MEMORY);
  EXPECT_STREQ(problem, bufmap_strerror(BUFMAP_E_SHORT_MEMORY));
}

TEST_F(TableCApi, SeedIsStoredWithTheTable) {
  const bufmap_table_options options{77, {}};
  const SharedMemory other(bytes_);
  ASSERT_EQ(bufmap_table_create(other.data(), bytes_, 100, 2, &options), BUFMAP_OK);
  EXPECT_EQ(Table::open(other.span())->config(), (Table::Config{100, 2, 77}));
}

}  // namespace
}  // namespace bufmap::test
