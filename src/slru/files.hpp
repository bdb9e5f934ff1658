// The SLRU's segment files. Format 1: page p lies at offset (p % 32) * page size of the file whose
// name is p / 32 in 15 upper-case hexadecimal digits. A page holds the user's bytes and no others.
//
// Each client has its own, and there may be thousands, so no file stays open between calls. A write
// is synced through its own descriptor, which Linux tells of any failure, so none is recorded.
#pragma once

#include <bufmap/slru.hpp>

#include <cinttypes>

#include "storage/binding.hpp"
#include "storage/data_directory.hpp"

namespace bufmap::detail {

constexpr std::uint64_t segment_of(std::uint64_t page) { return page / Slru::kSegmentPages; }

class SlruFiles {
 public:
  struct Page {
    std::uint64_t number;
    std::span<const std::byte> data;
  };

  // The kinds differ so that a scratch SLRU can never empty the directory of a durable one.
  static Result<SlruFiles> open(const Slru::Config& config, bool create) noexcept {
    const DirectoryOptions options{.kind = config.scratch ? "scratch-slru" : "slru",
                                   .page_size = config.page_size,
                                   .names = {nullptr, format_name, parse_name},
                                   .create = create};
    return SlruFiles(BUFMAP_TRY(DataDirectory::open(config.directory, options)), config.scratch);
  }

  SlruFiles(SlruFiles&&) noexcept = default;
  // Even scratch pages must outlast the boot, if the cache that has spilled them does.
  ~SlruFiles() {
    if (binding_ && binding_->owes_sync() && !is_read_only()) {
      const SavedErrno saved;
      static_cast<void>(binding_->sync([&] { return directory_->sync_all(/*reread=*/false); }));
    }
  }

  bool is_read_only() const noexcept { return directory_->is_read_only(); }
  int directory_descriptor() const noexcept { return directory_->file().fd(); }
  // It lasts as long as this object does in this process. See Binding::make() for the errors.
  Status bind(CacheIdentity& identity, CacheTie& tie) noexcept {
    binding_.emplace(BUFMAP_TRY(Binding::make(identity, tie, directory_.get())));
    return Status::ok;
  }

  // Fails with no_such_page if the segment is missing or ends before the page begins.
  Status read(std::uint64_t page, std::span<std::byte> data) const noexcept {
    const Result<File> file = directory_->open_file(name_of(segment_of(page)).text, O_RDONLY);
    iovec part{data.data(), data.size()};
    const Status status = file ? file->read_parts({&part, 1}, offset_of(page)) : file.status();
    return status == Status::not_found ? Status::no_such_page : status;
  }

  // Writes pages of one segment, calls written(), and makes them durable unless they are scratch.
  template <class Written>
  Status write(std::span<const Page> pages, Written written) const noexcept {
    return change([&] {
      const File file = BUFMAP_TRY(open_to_write(segment_of(pages.front().number)));
      for (const auto& [page, data] : pages) {
        BUFMAP_ASSERT(segment_of(page) == segment_of(pages.front().number));
        os::note_read(data.data(), 1);
        BUFMAP_TRY(file.write(data, offset_of(page)));
      }
      written();
      return scratch_ ? Status::ok : file.sync();
    });
  }

  // Makes what is read durable, whatever an earlier cache has left unsynced or failed to sync.
  Status repair() const noexcept { return directory_->sync_all(/*reread=*/true); }

  // Leaves alone any file that is not named as a segment is. Those before `first` are gone, so a
  // few are removed by name, which spares a listing of all the others.
  Status remove_before(std::uint64_t segment, std::uint64_t first = 0) const noexcept {
    constexpr std::uint64_t kMostByName = 32;
    const auto remove_if_before = [&](const FileId& id, const char* name) {
      return segment_in(id) < segment ? directory_->remove(name) : Status::ok;
    };
    return change([&] {
      const bool lists = segment - first > kMostByName;
      BUFMAP_TRY(lists ? directory_->for_each(remove_if_before) : Status::ok);
      for (; !lists && first < segment; ++first) {
        BUFMAP_TRY(directory_->remove(name_of(first).text));
      }
      return scratch_ ? Status::ok : directory_->file().sync();
    });
  }

  // The page after the last that any file holds.
  Result<std::uint64_t> end_page() const noexcept {
    std::uint64_t end = 0;
    BUFMAP_TRY(directory_->for_each([&](const FileId& id, const char*) {
      end = std::max(end, (segment_in(id) + 1) * Slru::kSegmentPages);
      return Status::ok;
    }));
    return end;
  }

 private:
  SlruFiles(Private<DataDirectory> directory, bool scratch) noexcept
      : directory_(std::move(directory)), scratch_(scratch) {}

  // A segment's number is split between two fields of its FileId.
  static std::uint64_t segment_in(const FileId& id) noexcept {
    return std::uint64_t{id.relation} << 32 | id.block;
  }
  static int format_name(void*, const Tag* id, std::uint32_t, char* name, std::size_t size) {
    return std::snprintf(name, size, "%015" PRIX64, segment_in(*id));
  }
  static int parse_name(void*, const char* name, Tag* id, std::uint32_t* low_half) {
    const std::uint64_t segment = std::strtoull(name, nullptr, 16);
    id->relation = static_cast<std::uint32_t>(segment >> 32);
    *low_half = static_cast<std::uint32_t>(segment);
    return segment >> 60 == 0;
  }
  FileName name_of(std::uint64_t segment) const noexcept {
    return *directory_->name_of(
        {0, 0, static_cast<std::uint32_t>(segment >> 32), 0, static_cast<std::uint32_t>(segment)});
  }
  std::uint64_t offset_of(std::uint64_t page) const noexcept {
    return page % Slru::kSegmentPages * directory_->options().page_size;
  }

  // Unless it is scratch, a change that fails leaves its pages dirty, so nothing awaits a sync.
  template <class Work>
  Status change(Work work) const noexcept {
    const Status status = binding_ ? binding_->change(work) : work();
    if (binding_ && !scratch_) {
      static_cast<void>(binding_->sync([] { return Status::ok; }));
    }
    return status;
  }

  // Whoever finds a file empty syncs its name first, so a file with a page has a durable name.
  Result<File> open_to_write(std::uint64_t segment) const noexcept {
    const FileName name = name_of(segment);
    Result<File> file =
        is_read_only() ? Status::permission : directory_->open_file(name.text, O_RDWR);
    if (file.status() == Status::not_found) {
      file = directory_->create_file(name.text, O_RDWR);
    }
    BUFMAP_TRY(as_change(file.status()));
    if (!scratch_ && BUFMAP_TRY(file->size()) == 0) {
      BUFMAP_TRY(directory_->sync_name(name.text));
    }
    return file;
  }

  Private<DataDirectory> directory_;
  bool scratch_;
  std::optional<Binding> binding_;
};

}  // namespace bufmap::detail
