#include "slru/files.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace bufmap::detail {
namespace {

// A segment's number is split between two fields of its FileId.
std::uint64_t segment_in(const FileId& id) { return std::uint64_t{id.relation} << 32 | id.block; }

int format_segment_name(void*, const Tag* id, std::uint32_t, char* name, std::size_t size) {
  return std::snprintf(name, size, "%015" PRIX64, segment_in(*id));
}

int parse_segment_name(void*, const char* name, Tag* id, std::uint32_t* low_half) {
  const std::uint64_t segment = std::strtoull(name, nullptr, 16);
  id->relation = static_cast<std::uint32_t>(segment >> 32);
  *low_half = static_cast<std::uint32_t>(segment);
  return segment >> 60 == 0;
}

FileName file_of_page(const Directory& directory, std::uint64_t page) {
  const std::uint64_t segment = segment_of(page);
  return *directory.name_of(
      {0, 0, static_cast<std::uint32_t>(segment >> 32), 0, static_cast<std::uint32_t>(segment)});
}

std::uint64_t offset_in_segment(std::uint64_t page, std::size_t page_size) {
  return page % Slru::kSegmentPages * page_size;
}

}  // namespace

Result<SlruFiles> SlruFiles::open(const Slru::Config& config, bool create) noexcept {
  // The kinds differ so that a scratch SLRU can never empty the directory of a durable one.
  Result<Private<DataDirectory>> directory = DataDirectory::open(
      config.directory, {.kind = config.scratch ? "scratch-slru" : "slru",
                         .page_size = config.page_size,
                         .names = {nullptr, format_segment_name, parse_segment_name},
                         .create = create});
  if (!directory) {
    return directory.status();
  }
  return SlruFiles(std::move(*directory), config.scratch);
}

// Even scratch pages must outlast the boot, if the cache that has spilled them does.
SlruFiles::~SlruFiles() {
  if (binding_ && binding_->owes_sync() && !is_read_only()) {
    const SavedErrno saved;
    static_cast<void>(binding_->sync([&] { return directory_->sync_all(/*reread=*/false); }));
  }
}

Status SlruFiles::bind(CacheIdentity& identity, CacheTie& tie) noexcept {
  Result<Binding> binding = Binding::make(identity, tie, directory_.get());
  if (binding) {
    binding_.emplace(std::move(*binding));
  }
  return binding.status();
}

Status SlruFiles::read(std::uint64_t page, std::span<std::byte> data) const noexcept {
  const Result<File> file = directory_->open_file(file_of_page(*directory_, page).text, O_RDONLY);
  iovec part{data.data(), data.size()};
  const Status status =
      file ? file->read_parts({&part, 1}, offset_in_segment(page, data.size())) : file.status();
  return status == Status::not_found ? Status::no_such_page : status;
}

// Whoever finds a file empty syncs its name first, so a file that holds a page has a durable name.
Result<File> SlruFiles::write_unsynced(std::span<const Page> pages) const noexcept {
  const FileName name = file_of_page(*directory_, pages.front().number);
  Result<File> file =
      is_read_only() ? Status::permission : directory_->open_file(name.text, O_RDWR);
  if (file.status() == Status::not_found) {
    file = directory_->create_file(name.text, O_RDWR);
  }
  Status status = as_change(file.status());
  if (file && !scratch_) {
    const Result<std::uint64_t> size = file->size();
    status = size && *size == 0 ? directory_->sync_name(name.text) : size.status();
  }
  for (const auto& [page, data] : pages) {
    BUFMAP_ASSERT(segment_of(page) == segment_of(pages.front().number));
    os::note_read(data.data(), 1);
    status =
        status == Status::ok ? file->write(data, offset_in_segment(page, data.size())) : status;
  }
  return status == Status::ok ? std::move(file) : status;
}

// A few files are removed by name, which spares a listing of all the others.
Status SlruFiles::remove_before(std::uint64_t segment, std::uint64_t first) const noexcept {
  constexpr std::uint64_t kMostByName = 32;
  return change([&] {
    Status status = Status::ok;
    if (segment - first > kMostByName) {
      status = directory_->for_each([&](const FileId& id, const char* name) {
        return segment_in(id) < segment ? directory_->remove(name) : Status::ok;
      });
    } else {
      for (; first < segment && status == Status::ok; ++first) {
        status = directory_->remove(file_of_page(*directory_, first * Slru::kSegmentPages).text);
      }
    }
    return status == Status::ok && !scratch_ ? directory_->file().sync() : status;
  });
}

Result<std::uint64_t> SlruFiles::end_page() const noexcept {
  std::uint64_t end = 0;
  const Status status = directory_->for_each([&](const FileId& id, const char*) {
    end = std::max(end, (segment_in(id) + 1) * Slru::kSegmentPages);
    return Status::ok;
  });
  return status == Status::ok ? Result<std::uint64_t>(end) : status;
}

}  // namespace bufmap::detail
