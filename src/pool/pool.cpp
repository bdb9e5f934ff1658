// BufferPool: the C++ interface to the templates in pool/.
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/read_stream.hpp>

#include "pool/conversion.hpp"
#include "pool/instance.hpp"

// A copy that may race with a writer, and is then discarded. ThreadSanitizer does not see it.
__attribute__((no_sanitize("thread"))) void bufmap_detail_copy_unseen(void* to, const void* from,
                                                                      size_t size) {
  for (size_t i = 0; i < size; ++i) {
    static_cast<unsigned char*>(to)[i] = static_cast<const volatile unsigned char*>(from)[i];
  }
}

namespace bufmap {

// A forked child takes a page fault for each stretch of code that it runs, so this is in one piece.
[[gnu::flatten]] Result<detail::SharedPool> detail::open_pool(Memory memory) noexcept {
  const Result<SharedPool> pool = SharedPool::open(memory);
  const Result<BufferPool::Config> config = SharedPool::config_of(memory);
  if (pool.status() != Status::layout_version || !config) {
    return pool;
  }
  const Status status = pool::convert(memory, *config);
  return status == Status::ok ? SharedPool::open(memory) : status;
}

static_assert(Placeable<BufferPool>);

using detail::PoolAccess;
using detail::PoolClient;
using detail::SharedPool;
using detail::pool::Pin;

Result<std::size_t> BufferPool::bytes(const Config& config) noexcept {
  return SharedPool::bytes(config);
}

Result<BufferPool> BufferPool::create(Memory memory, const Config& config) noexcept {
  Status status = detail::refill_shrunken_pool(memory);
  if (status != Status::ok ||
      (status = SharedPool::create(memory, config).status()) != Status::ok) {
    return status;
  }
  detail::leave_pool_out_of_dumps(memory, config);
  return BufferPool(memory, config);
}

Result<BufferPool> BufferPool::open(Memory memory) noexcept {
  const Result<Config> config = SharedPool::config_of(memory);
  if (!config || SharedPool::open(memory, 2).status() == Status::corrupt) {
    return config ? Status::corrupt : config.status();
  }
  detail::leave_pool_out_of_dumps(memory, *config);
  return BufferPool(memory, *config);
}

Result<BufferPool::Client> BufferPool::attach(const Storage& storage) const noexcept {
  const Result<SharedPool> pool = detail::open_pool(memory_);
  return PoolAccess::handle<Client, PoolClient>(pool ? PoolClient::attach(*pool, storage)
                                                     : pool.status());
}

Result<std::size_t> BufferPool::recover() const noexcept {
  const Result<SharedPool> pool = detail::open_pool(memory_);
  return pool ? detail::pool::recover(*pool) : pool.status();
}

PoolClient& BufferPool::Page::client() const noexcept {
  if (!*this) [[unlikely]] {
    detail::fatal("the Page is empty");
  }
  return *client_;
}

Tag BufferPool::Page::tag() const noexcept { return client().tag(pin_); }

std::span<std::byte> BufferPool::Page::host_data() const noexcept {
  if (client().is_inherited()) [[unlikely]] {
    detail::fatal(message(Status::inherited));
  }
  return client_->host_data(pin_);
}

void BufferPool::Page::require(LockMode held, const char* cause) const noexcept {
  const bool inherited = client().is_inherited();
  if (detail::pool::lock_mode(pin_) != held) [[unlikely]] {
    detail::fatal(cause);
  }
  if (inherited) [[unlikely]] {
    detail::fatal(message(Status::inherited));
  }
}

Status BufferPool::Page::lock_for(LockMode mode, std::chrono::nanoseconds timeout) noexcept {
  if (client().is_inherited() || mode == LockMode::none) {
    return mode == LockMode::none ? Status::bad_option : Status::inherited;
  }
  require(LockMode::none, "the page is already locked");
  return client_->lock(pin_, mode, detail::deadline_after(timeout));
}

Status BufferPool::Page::lock_for_cleanup(std::chrono::nanoseconds timeout) noexcept {
  if (client().is_inherited()) {
    return Status::inherited;
  }
  require(LockMode::none, "the page is already locked");
  return client_->lock_for_cleanup(pin_, detail::deadline_after(timeout));
}

bool BufferPool::Page::try_upgrade() noexcept {
  require(LockMode::shared, "only a shared lock can be upgraded");
  return client_->try_upgrade(pin_);
}

void BufferPool::Page::downgrade() noexcept {
  require(LockMode::exclusive, "only an exclusive lock can be downgraded");
  client_->downgrade(pin_);
}

std::span<std::byte> BufferPool::Page::hint_bytes() const noexcept {
  require(pin_.lock == BUFMAP_LOCK_EXCLUSIVE ? LockMode::exclusive : LockMode::shared,
          "a hint may change only under a lock");
  return {static_cast<std::byte*>(pin_.data), size_};
}

void BufferPool::Page::mark_hint() noexcept { client_->mark_dirty(pin_); }

void BufferPool::Page::lock_or_abort(LockMode mode) noexcept {
  require(LockMode::none, "the page is already locked");
  if (const Status status = client_->lock(pin_, mode); status != Status::ok) [[unlikely]] {
    detail::fatal(message(status));
  }
}

void BufferPool::Page::lock_shared() noexcept { lock_or_abort(LockMode::shared); }
void BufferPool::Page::lock() noexcept { lock_or_abort(LockMode::exclusive); }
bool BufferPool::Page::try_lock() noexcept {
  return lock_for(LockMode::exclusive, {}) == Status::ok;
}
bool BufferPool::Page::try_lock_shared() noexcept {
  return lock_for(LockMode::shared, {}) == Status::ok;
}

void BufferPool::Page::unlock() noexcept {
  if (client().is_inherited()) [[unlikely]] {
    return;
  }
  if (pin_.lock == BUFMAP_LOCK_NONE) [[unlikely]] {
    detail::fatal("the page is not locked");
  }
  client_->unlock(pin_);
}

std::span<std::byte> BufferPool::Page::modify() noexcept {
  if (!client().try_dirty_quickly(pin_)) [[unlikely]] {
    require(LockMode::exclusive, "a page may change only under its exclusive lock");
    client_->mark_dirty(pin_);
  }
  return {static_cast<std::byte*>(pin_.data), size_};
}

void BufferPool::Page::set_log_position(std::uint64_t position) noexcept {
  require(LockMode::exclusive, "a page may change only under its exclusive lock");
  client_->set_log_position(pin_, position);
}

void BufferPool::Page::unpin() noexcept {
  size_ = 0;
  client_->release(pin_);
}

Status BufferPool::View::read(std::size_t offset, std::span<std::byte> bytes) const noexcept {
  return !data_.empty() ? detail::pool::read_view(*label_, view_.version, data_, offset, bytes)
                        : Status::not_cached;
}

BUFMAP_INLINE Result<BufferPool::Page> BufferPool::Client::to_page(Status status,
                                                                   const Pin& pin) noexcept {
  return status == Status::ok ? Result<Page>(PoolAccess::page(*core_, pin)) : status;
}

Result<BufferPool::Page> BufferPool::Client::get(const Tag& tag) noexcept {
  Pin pin{};
  return to_page(core_->get<LockMode::none>(tag, pin), pin);
}

Result<BufferPool::Page> BufferPool::Client::get_shared(const Tag& tag) noexcept {
  Pin pin{};
  return to_page(core_->get<LockMode::shared>(tag, pin), pin);
}

Result<BufferPool::Page> BufferPool::Client::get_exclusive(const Tag& tag) noexcept {
  Pin pin{};
  return to_page(core_->get<LockMode::exclusive>(tag, pin), pin);
}

Status BufferPool::Client::release_all() noexcept { return core_->release_all(); }

Status BufferPool::Client::set_ring(std::size_t buffers) noexcept {
  return core_->set_ring(buffers);
}

Result<BufferPool::Page> BufferPool::Client::extend(const Tag& fork) noexcept {
  Pin pin{};
  return to_page(core_->extend(fork, {&pin, 1}), pin);
}

Result<BufferPool::Page> BufferPool::Client::get_recent(const Tag& tag, BufferId buffer,
                                                        LockMode mode) noexcept {
  Pin pin{};
  return to_page(core_->get_recent(tag, buffer, mode, pin), pin);
}

Result<BufferPool::Page> BufferPool::Client::try_get(const Tag& tag) noexcept {
  Pin pin{};
  return to_page(core_->try_get(tag, pin), pin);
}

Result<BufferPool::Page> BufferPool::Client::get_zeroed(const Tag& tag) noexcept {
  Pin pin{};
  return to_page(core_->get_zeroed(tag, pin), pin);
}

BufferPool::Client::Client(detail::Private<PoolClient> core) noexcept
    : core_(std::move(core)), locator_(&core_->locator()) {}

bufmap_page_view BufferPool::Client::look_up_view(std::uint64_t database, std::uint64_t fork,
                                                  std::uint32_t block) noexcept {
  bufmap_page_view view{};
  const Status status = core_->views().look_up(detail::Key{database, fork, block}.tag(), view);
  return status == Status::ok ? view : bufmap_page_view{0, static_cast<BufferId>(status), 0};
}

Result<BufferPool::Page> BufferPool::Client::upgrade(const View& view, LockMode mode) noexcept {
  Pin pin{};
  return to_page(core_->views().upgrade(view.view_, mode, pin), pin);
}

namespace {

// Fills `pages` a part at a time, through `Status get(std::size_t done, std::span<Pin>)`, unless
// `Status check()` fails. After an error they are all empty.
template <class Check, class Get>
Status get_in_parts(PoolClient& core, std::span<BufferPool::Page> pages, Check check,
                    Get get) noexcept {
  const auto release_all = [&] { std::ranges::for_each(pages, &BufferPool::Page::release); };
  release_all();
  Status status = check();
  for (std::size_t done = 0; done < pages.size() && status == Status::ok;) {
    Pin pins[detail::pool::kBatch];
    const std::size_t count = std::min(std::size(pins), pages.size() - done);
    status = get(done, std::span(pins, count));
    for (std::size_t i = 0; i < count && status == Status::ok; ++i) {
      pages[done++] = PoolAccess::page(core, pins[i]);
    }
  }
  if (status != Status::ok) {
    release_all();
  }
  return status;
}

}  // namespace

Status BufferPool::Client::get_batch(std::span<const Tag> tags, std::span<Page> pages) noexcept {
  const auto check = [&] {
    return pages.size() < tags.size() ? Status::short_buffer : core_->may_pin(tags.size());
  };
  return get_in_parts(*core_, pages.first(std::min(pages.size(), tags.size())), check,
                      [&](std::size_t done, std::span<Pin> pins) {
                        return core_->get_batch(tags.subspan(done, pins.size()), pins);
                      });
}

Status BufferPool::Client::get_range(const Tag& first, std::span<Page> pages) noexcept {
  const auto check = [&] { return core_->check_range(first, pages.size()); };
  return get_in_parts(*core_, pages, check, [&](std::size_t done, std::span<Pin> pins) {
    return core_->get_range(detail::pool::blocks_after(first, done), pins);
  });
}

Status BufferPool::Client::extend(const Tag& fork, std::span<Page> pages) noexcept {
  std::ranges::for_each(pages, &Page::release);
  if (const Status status = core_->check_range({}, pages.size());
      status != Status::ok || pages.empty()) {
    return status;
  }
  const detail::PrivateArray<Pin> pins(pages.size());
  const Status status = pins ? core_->extend(fork, pins.span()) : Status::out_of_memory;
  for (std::size_t i = 0; i < pages.size() && status == Status::ok; ++i) {
    pages[i] = PoolAccess::page(*core_, pins[i]);
  }
  return status;
}

Status BufferPool::Client::resize(std::size_t buffers) noexcept {
  return detail::resize_pool(*core_, buffers);
}

Result<std::uint32_t> BufferPool::Client::size(const Tag& fork) noexcept {
  return core_->size(fork);
}
Status BufferPool::Client::drop(const Range& range) noexcept { return core_->drop(range); }
Status BufferPool::Client::forget(const Range& range) noexcept { return core_->forget(range); }

Status BufferPool::Client::set_hooks(const PoolHooks& hooks) noexcept {
  return core_->set_hooks(hooks);
}

Result<std::uint64_t> BufferPool::Client::oldest_log_position() noexcept {
  return core_->oldest_log_position();
}

Result<std::size_t> BufferPool::Client::clean(std::size_t budget,
                                              std::chrono::nanoseconds timeout) noexcept {
  std::size_t written = 0;
  const Status status = core_->clean(budget, written, detail::deadline_after(timeout));
  return status == Status::ok ? Result<std::size_t>(written) : status;
}

Status BufferPool::Client::flush() noexcept { return core_->flush(); }
Status BufferPool::Client::flush(const Range& range, Sync sync) noexcept {
  return core_->flush(range, sync);
}

Result<BufferPool::Checkpoint> BufferPool::Client::begin_checkpoint() noexcept {
  return PoolAccess::handle<Checkpoint, detail::pool::Checkpoint<detail::PoolDesign>>(
      core_->begin_checkpoint());
}

Result<std::size_t> BufferPool::Checkpoint::step(std::size_t budget) noexcept {
  if (core_ == nullptr) {
    return Status::null_argument;
  }
  const Status status = core_->step(budget);
  return status == Status::ok ? Result<std::size_t>(core_->remaining()) : status;
}

Status BufferPool::Client::prefetch(const Tag& first, std::size_t count) noexcept {
  return core_->prefetch(first, count);
}

Result<BufferPool::PendingReads> BufferPool::Client::poll_reads() noexcept {
  return core_->reads().poll();
}

Result<BufferPool::ReadStream> BufferPool::Client::open_stream(std::uint32_t depth) noexcept {
  using Core = detail::pool::Stream<detail::PoolDesign>;
  return PoolAccess::handle<ReadStream, Core>(Core::open(*core_, depth));
}

Status BufferPool::ReadStream::add(const Tag& first, std::size_t count) noexcept {
  return core_->add(first, count);
}

std::optional<Tag> BufferPool::ReadStream::peek() const noexcept { return core_->peek(); }

Result<BufferPool::Page> BufferPool::ReadStream::take(LockMode mode) noexcept {
  bufmap_page pin{};
  if (const Status status = core_->next(mode, pin); status != Status::ok) {
    return status;
  }
  return pin.data != nullptr ? PoolAccess::page(core_->client(), pin) : Page();
}

}  // namespace bufmap
