// Sizing, building and opening an SLRU, and tying it to its directory.
#include <bufmap/slru.hpp>

#include <bit>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "memory/mapping.hpp"
#include "os/errors.hpp"
#include "os/wait.hpp"
#include "slru/client.hpp"

namespace bufmap {
namespace {

using detail::SlruFiles;
using detail::SlruHeader;

constexpr std::chrono::seconds kEditorTimeout{10};

struct AbsolutePath {
  static_assert(PATH_MAX <= SlruHeader::kPathBytes);

  Status resolve(const char* path) {
    return realpath(path, text) != nullptr ? Status::ok : detail::status_of(errno);
  }
  char text[SlruHeader::kPathBytes] = {};
};

// Calls `Status edit()` as the header's editor, unless a rival ends the need first.
template <class Needed, class Edit>
Status edit_header(SlruHeader& header, Needed needed, Edit edit) {
  for (detail::Backoff backoff(kEditorTimeout); needed();) {
    const detail::ProcessId self = detail::os::current_process(&header);
    if (header.editor.try_claim(self) || detail::take_from_dead(header.editor, self)) {
      const Status status = needed() ? edit() : Status::ok;
      header.editor.give_up();
      return status;
    }
    if (!backoff.sleep()) {
      return Status::busy;
    }
  }
  return Status::ok;
}

// The creator binds the files in a name of its own, so that a refusal changes no memory either. It
// returns the token with which it leaves them.
Result<std::uint64_t> prepare_files(SlruFiles opened, bool scratch) {
  detail::CacheIdentity creator{};
  detail::CacheTie tie{};
  tie.reset();
  Status status = Status::ok;
  if (SlruFiles files = std::move(opened);
      (status = files.bind(creator, tie)) == Status::ok && !files.is_read_only()) {
    status = scratch ? files.remove_before(detail::kNoPage) : files.repair();
  }
  return status == Status::ok ? Result<std::uint64_t>(tie.token) : status;
}

Memory pages_of(SlruHeader& header) {
  return {reinterpret_cast<std::byte*>(header.banks().data() + header.banks().size()),
          header.buffers * header.page_size};
}

bool has_same_pages(const Slru::Config& one, const Slru::Config& other) {
  return one.buffers == other.buffers && one.page_size == other.page_size &&
         one.scratch == other.scratch;
}

}  // namespace

Result<std::size_t> Slru::bytes(const Config& config) noexcept {
  if (config.buffers == 0 || config.buffers > kMaxBuffers || config.buffers % kBankBuffers != 0) {
    return Status::bad_banks;
  }
  if (!std::has_single_bit(config.page_size) || config.page_size < 512 ||
      config.page_size > 65536) {
    return Status::bad_page_size;
  }
  return sizeof(SlruHeader) + config.buffers / kBankBuffers * sizeof(detail::SlruBank) +
         config.buffers * config.page_size;
}

Result<Slru> Slru::create(Memory memory, const Config& config) noexcept {
  const Result<std::size_t> needed = bytes(config);
  if (const Status status = needed ? detail::check_memory(memory, *needed) : needed.status();
      status != Status::ok) {
    return status;
  }
  Result<SlruFiles> files = SlruFiles::open(config, /*create=*/true);
  AbsolutePath directory;
  if (const Status status = files ? directory.resolve(config.directory) : files.status();
      status != Status::ok) {
    return status;
  }
  const bool read_only = files->is_read_only();
  const Result<std::uint64_t> token = prepare_files(std::move(*files), config.scratch);
  if (!token) {
    return token.status();
  }

  // The pages are left as they are: none is read before it is filled.
  std::memset(memory.data(), 0, *needed - config.buffers * config.page_size);
  auto* header = reinterpret_cast<SlruHeader*>(memory.data());
  header->buffers = config.buffers;
  header->page_size = static_cast<std::uint32_t>(config.page_size);
  header->scratch = config.scratch ? 1 : 0;
  header->identity.reset();
  header->read_only = read_only ? 1 : 0;
  header->tie.reset();
  header->tie.token = *token;
  std::memcpy(header->directory, directory.text, sizeof directory.text);
  for (detail::SlruBank& bank : header->banks()) {
    bank.initialize();
  }
  header->stamp.seal(SlruHeader::kFormat);
  detail::leave_out_of_dumps(pages_of(*header));
  return Slru(header);
}

// It writes nothing, so that it works on a read-only mapping. All versions have one header.
Result<Slru> Slru::open(Memory memory) noexcept {
  Result<SlruHeader*> header = detail::open_header<SlruHeader>(memory, SlruHeader::kVersion1);
  for (const detail::Format later : {SlruHeader::kVersion2, SlruHeader::kFormat}) {
    if (header.status() == Status::layout_version) {
      header = detail::open_header<SlruHeader>(memory, later);
    }
  }
  if (!header) {
    return header.status();
  }
  if ((*header)->directory[0] != '/' || (*header)->directory[SlruHeader::kPathBytes - 1] != '\0') {
    return Status::corrupt;
  }
  const Slru slru(*header);
  if (const Status status = detail::check_stored(memory, bytes(slru.config()));
      status != Status::ok) {
    return status;
  }
  detail::leave_out_of_dumps(pages_of(**header));
  return slru;
}

Slru::Config Slru::config() const noexcept {
  return {header_->directory, header_->buffers, header_->page_size, header_->scratch != 0};
}

bool Slru::matches(const Config& other) const noexcept {
  AbsolutePath directory;
  return has_same_pages(config(), other) && other.directory != nullptr &&
         directory.resolve(other.directory) == Status::ok &&
         std::strcmp(directory.text, header_->directory) == 0;
}

// Nobody attaches until the identity is settled, so nobody uses a path that is half copied.
Status Slru::follow_move(const Config& other) const noexcept {
  const auto needed = [&] {
    return has_same_pages(config(), other) && header_->identity.has_moved();
  };
  return edit_header(*header_, needed, [&] {
    const Result<SlruFiles> files = SlruFiles::open(other, /*create=*/false);
    AbsolutePath directory;
    const Status status = files ? directory.resolve(other.directory) : files.status();
    if (status == Status::ok) {
      std::memcpy(header_->directory, directory.text, sizeof directory.text);
      header_->identity.settle();
    }
    return status;
  });
}

Result<Slru::Client> Slru::attach(LogHook flush_log, void* context) const noexcept {
  if (header_->identity.is_stale()) {
    return Status::stale;
  }
  if (header_->identity.has_moved()) {
    return Status::moved;
  }
  // A client with a directory of its own would write shared pages where nobody else finds them.
  Result<SlruFiles> files = SlruFiles::open(config(), /*create=*/false);
  if (!files) {
    return files.status();
  }
  auto state =
      detail::make_private<detail::SlruClient>(*header_, std::move(*files), flush_log, context);
  Status status = state ? state->join() : Status::out_of_memory;
  if (status == Status::ok) {
    status = edit_header(
        *header_, [&] { return header_->stamp.check(SlruHeader::kFormat) != Status::ok; },
        [&] { return detail::convert_version1(*header_); });
    detail::fence(detail::acquire);  // Pairs with the fence in convert_version1().
  }
  return status == Status::ok ? Result<Client>(Client(std::move(state))) : status;
}

}  // namespace bufmap
