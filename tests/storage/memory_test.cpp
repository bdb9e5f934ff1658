// A cache's pages where memory is rationed, and in core dumps.
#include <bufmap/slru.hpp>

#include <fstream>

#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

class CacheMemory : public StorageTest {
 protected:
  static constexpr BufferPool::Config kPool{
      .buffers = 2048, .max_clients = 4, .page_size = kLetterPage};

  // Whether the kernel would dump the byte.
  static bool is_dumped(const std::byte* byte) {
    std::ifstream maps("/proc/self/smaps");
    bool inside = false;
    for (std::string line; std::getline(maps, line);) {
      void *first = nullptr, *last = nullptr;
      if (std::sscanf(line.c_str(), "%p-%p ", &first, &last) == 2) {
        inside = byte >= first && byte < last;
      } else if (inside && line.starts_with("VmFlags:")) {
        return line.find(" dd") == line.npos;
      }
    }
    return true;
  }
};

TEST_F(CacheMemory, UnderAQuotaAShrinkWaitsForViewersAndANewPoolTakesItsMemoryBack) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user ignores MADV_REMOVE";
#endif
  run_on_own_mount(home, "mount -t tmpfs -o size=3m none disk", [&] {
    const detail::File filler = *detail::File::open("disk/filler", O_WRONLY | O_CREAT);
    const auto fill_up = [&] {  // Returns how much was free.
      const std::uint64_t before = *filler.size();
      EXPECT_EQ(filler.write_zeros(before, 4 << 20), Status::no_space);
      return *filler.size() - before;
    };
    Segment segment = *Segment::create(SegmentName::file("disk/pool"), {2 << 20});
    const BufferPool pool = *segment.place<BufferPool>("pool", kPool);
    const Letters files(path);
    std::optional<BufferPool::Client> resizer = *pool.attach(files), viewer = *pool.attach(files);
    Tag last{};
    for (BufferId buffer = 0; buffer < 1500;) {
      last = viewer->extend(page_at(1))->tag();
      buffer = viewer->view(last)->buffer();
    }
    const BufferPool::View view = *viewer->view(last);
    fill_up();
    ASSERT_EQ(resizer->resize(16), Status::ok);
    EXPECT_EQ(fill_up(), 0U);
    std::byte bytes[8];
    EXPECT_EQ(view.read(0, bytes), Status::page_changed);

    BufferPool::Client later = *pool.attach(files);  // Its views cannot be of retired buffers.
    ASSERT_TRUE(later.get(last).ok() && later.view(last).ok());
    viewer.reset();
    EXPECT_GT(fill_up(), kPool.buffers * kLetterPage * 3 / 4);
    EXPECT_EQ(BufferPool::create(*segment.find("pool"), kPool).status(), Status::no_space);
  });
}

TEST_F(CacheMemory, CoreDumpsLeaveOutThePagesUnlessTheHostAsks) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user makes up /proc/self/smaps";
#endif
  for (const bool wanted : {true, false}) {
    dump_cached_pages(wanted);
    Placed<BufferPool> pool(kPool);
    Placed<Slru> slru({path.c_str(), 512, 8192});
    for (const Memory memory : {pool.memory(), slru.memory()}) {
      EXPECT_TRUE(is_dumped(memory.data()));
      EXPECT_EQ(is_dumped(&memory[memory.size() * 3 / 4]), wanted);
    }
  }
}

}  // namespace
}  // namespace bufmap::test
