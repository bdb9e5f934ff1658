// What depends on the file system, on each that the machine lets us make and mount.
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/syscall.h>

#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

constexpr std::size_t kRealPage = 8192;

class FileSystems : public testing::TestWithParam<const char*> {
 protected:
  template <class Body>
  void on_a_small_disk(Body body) const {
    const std::string kind = GetParam(), size = kind == "xfs" ? "300M" : "128M";
    const std::string mount = kind == "tmpfs" ? "mount -t tmpfs -o size=80m none disk"
                                              : "truncate -s " + size + " image && mkfs." + kind +
                                                    " -q image && mount -o loop image disk";
    run_on_own_mount(home_, mount, body);
  }

  static std::uint32_t extents_of(const char* path) {
    fiemap map;
    std::memset(&map, 0, sizeof map);
    map.fm_length = FIEMAP_MAX_OFFSET;
    syscall(SYS_ioctl, detail::File::open(path, O_RDONLY)->fd(), FS_IOC_FIEMAP, &map);
    return map.fm_mapped_extents;
  }

  Placed<BufferPool> pool{{.buffers = 64, .max_clients = 1, .page_size = kRealPage}};

 private:
  TempDirectory home_;
};

INSTANTIATE_TEST_SUITE_P(, FileSystems, testing::Values("ext4", "ext3", "xfs", "btrfs", "tmpfs"),
                         [](const auto& kind) { return std::string(kind.param); });

TEST_P(FileSystems, ForksThatGrowInTurnLieInFewExtents) {
  on_a_small_disk([&] {
    for (const bool direct : {false, true}) {
      const Result<FileStorage> files = FileStorage::open("disk/data", kRealPage, {64, direct});
      if (files.status() == Status::no_direct_io) {
        continue;
      }
      detail::ForkFiles& forks = *detail::ForkFiles::of(*files);
      ASSERT_EQ(forks.drop(Range::database(2)), Status::ok);
      for (std::uint32_t page = 0; page < 4 * 512; ++page) {
        ASSERT_EQ(forks.grow_fork(page_at(page % 4, page / 4), 1), Status::ok);
      }
      ASSERT_EQ(forks.sync(), Status::ok);
      EXPECT_LE(extents_of("disk/data/1_2_1_0"), 32U) << (direct ? "direct" : "buffered");
    }
  });
}

TEST_P(FileSystems, ALargeForkGrowsWithNoWriteWhereSpaceCanBeReserved) {
  on_a_small_disk([&] {
    const FileStorage files = *FileStorage::open("disk/data", kRealPage);
    detail::ForkFiles& forks = *detail::ForkFiles::of(files);
    ASSERT_EQ(forks.grow_fork(page_at(1), 256), Status::ok);
    const FileFaults faults;
    ASSERT_EQ(forks.grow_fork(page_at(1, 256), 1), Status::ok);
    const std::string kind = GetParam();
    EXPECT_EQ(faults.write.count, kind == "ext3" || kind == "btrfs" ? 1 : 0);
  });
}

TEST_P(FileSystems, ALargeForkFillsTheDiskAndEachOfItsPagesCanBeWritten) {
  on_a_small_disk([&] {
    const FileStorage files = *FileStorage::open("disk/data", kRealPage);
    detail::ForkFiles& forks = *detail::ForkFiles::of(files);
    const detail::File filler = *detail::File::open("disk/filler", O_WRONLY | O_CREAT);
    const auto free_bytes = [] { return std::filesystem::space("disk").available; };
    ASSERT_EQ(filler.write_zeros(0, free_bytes() - (24 << 20)), Status::ok);
    Tag next = page_at(1);
    for (struct stat info{}; forks.grow_fork(next, 1) == Status::ok; ++next.block) {
      ASSERT_EQ(stat("disk/data/1_2_1_0", &info), 0);
      // XFS adds more of its own accord.
      ASSERT_TRUE(GetParam() == std::string("xfs") ||
                  info.st_blocks * 512 <= info.st_size * 9 / 8 + (64 << 10));
    }
    EXPECT_EQ(errno, ENOSPC);
    EXPECT_GT(next.block * kRealPage, 16U << 20);
    ASSERT_EQ(*forks.size(next), next.block);
    const std::vector<std::byte> page(kRealPage, std::byte{1});
    // Btrfs copies on write, so there no page is sure of its space.
    while (GetParam() != std::string("btrfs") && next.block-- != 0) {
      ASSERT_EQ(forks.write(next, page), Status::ok);
    }
    EXPECT_TRUE(GetParam() == std::string("btrfs") || forks.sync() == Status::ok);
  });
}

TEST_P(FileSystems, AFullDiskFailsAnExtensionAndStillLetsARelationGo) {
  on_a_small_disk([&] {
    const FileStorage files = *FileStorage::open("disk/data", kRealPage);
    std::optional<BufferPool::Client> client = *pool->attach(files);
    ASSERT_TRUE(client->extend(page_at(1)).ok());
    ASSERT_EQ(client->flush(), Status::ok);
    client.reset();
    const detail::File filler = *detail::File::open("disk/filler", O_WRONLY | O_CREAT);
    static_cast<void>(filler.reserve(0, std::uint64_t{1} << 30));
    for (int pass = 0; pass < 3; ++pass) {
      EXPECT_EQ(filler.write_zeros(*filler.size(), std::uint64_t{1} << 30), Status::no_space);
      syncfs(filler.fd());
    }
    client = *pool->attach(files);
    Status status = Status::ok;
    for (int page = 0; page < 1000 && status == Status::ok; ++page) {
      status = client->extend(page_at(1)).status();
    }
    EXPECT_EQ(status, Status::no_space);
    EXPECT_EQ(client->drop(Range::relation(page_at(1))), Status::ok);
    EXPECT_EQ(client->flush(), Status::ok);
  });
}

}  // namespace
}  // namespace bufmap::test
