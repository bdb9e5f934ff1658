// Histories of an SLRU.
#include <bufmap/slru.hpp>

#include <gtest/gtest.h>

#include <optional>

#include "power_loss/histories.hpp"
#include "support/printers.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

std::uint64_t number_named(PageName name) { return name.file * Slru::kSegmentPages + name.block; }

// Two clients of one bank. They use the first pages of three segments, from the oldest that is
// left.
class SlruWorkload : public Workload {
 public:
  static std::unique_ptr<Workload> make(Segment& segment, const std::string& path,
                                        Promises& promises) {
    return std::make_unique<SlruWorkload>(segment, path, promises);
  }
  SlruWorkload(Segment& segment, std::string path, Promises& promises)
      : segment_(segment), path_(std::move(path)), promises_(promises) {}

  Status open() override {
    if (!slru_) {
      const Result<Slru> created = segment_.place<Slru>("log", config_);
      if (!created) {
        return created.status();
      }
      slru_ = *created;
    }
    for (std::optional<Slru::Client>& each : clients_) {
      if (!each) {
        Result<Slru::Client> attached = slru_->attach();
        if (!attached) {
          return attached.status();
        }
        each.emplace(std::move(*attached));
      }
    }
    return Status::ok;
  }

  void close() override {
    for (std::optional<Slru::Client>& each : clients_) {
      each.reset();
    }
  }

  Status step(const Dice& dice) override {
    using Self = SlruWorkload;
    static constexpr Status (Self::*kOperations[])() = {
        &Self::zero,   &Self::zero,       &Self::zero,   &Self::zero,     &Self::change,
        &Self::change, &Self::change,     &Self::change, &Self::change,   &Self::change,
        &Self::look,   &Self::write_back, &Self::flush,  &Self::truncate, &Self::restart};
    dice_ = dice;
    return (this->*kOperations[dice.operation % std::size(kOperations)])();
  }

  Status flush() override {
    const Status status = client().flush();
    if (status == Status::ok) {
      promises_.make_durable(promises_.now());
    }
    return status;
  }

  Status read(PageName name, PageImage& image) override {
    const Result<Slru::SharedPage> page = client().read_shared(number_named(name));
    if (page) {
      std::ranges::copy(page->data(), image.begin());
    }
    return page.status();
  }

  bool has_holes() const override { return true; }

 private:
  Slru::Client& client() { return clients_[dice_.client % std::size(clients_)].value(); }
  PageName some_page() const { return {oldest_ + dice_.file % 3, dice_.block % 6}; }
  bool exists() const { return promises_.current(some_page()) != kAbsent; }

  Status rewrite(Result<Slru::ExclusivePage> page, Version expected) {
    if (page) {
      EXPECT_EQ(version_in(page->data()), expected);
      const Version version = promises_.new_version();
      fill_with(page->data(), version);
      page->mark_dirty();
      promises_.holds(some_page(), version);
    }
    return page.status();
  }

  Status zero() { return rewrite(client().zero(number_named(some_page())), kZeros); }

  Status change() {
    return exists() ? rewrite(client().read_exclusive(number_named(some_page())),
                              promises_.current(some_page()))
                    : zero();
  }

  Status look() {
    if (!exists()) {
      return zero();
    }
    PageImage page{};
    const Status status = read(some_page(), page);
    EXPECT_TRUE(status != Status::ok || version_in(page) == promises_.current(some_page()));
    return status;
  }

  Status write_back() {
    const Status status = client().write_back(number_named(some_page()));
    if (status == Status::ok) {
      promises_.make_durable(promises_.now(), [&](PageName name) { return name == some_page(); });
    }
    return status;
  }

  // It is durable at once.
  Status truncate() {
    const auto is_oldest = [&](PageName name) { return name.file == oldest_; };
    std::vector<PageName> dropped = promises_.pages();
    std::erase_if(dropped, std::not_fn(is_oldest));
    for (const PageName name : dropped) {
      promises_.may_hold(name, kAbsent);
    }
    const Status status = client().truncate(number_named({oldest_ + 1, 0}));
    if (status == Status::ok) {
      for (const PageName name : dropped) {
        promises_.holds(name, kAbsent);
      }
      promises_.make_durable(promises_.now(), is_oldest);
      ++oldest_;
    }
    return status;
  }

  Status restart() {
    clients_[dice_.client % std::size(clients_)].reset();
    return Status::ok;
  }

  Segment& segment_;
  const std::string path_;
  Promises& promises_;
  Dice dice_{};
  const Slru::Config config_{path_.c_str(), 8, kHistoryPageBytes};
  std::optional<Slru> slru_;
  std::optional<Slru::Client> clients_[2];
  std::uint32_t oldest_ = 0;
};

TEST(SlruPowerLoss, KeepsWhatWasFlushed) { cut_power_at_every_call(SlruWorkload::make, scaled(8)); }

TEST(SlruPowerLoss, NeverMixesWithABackup) { restore_every_backup(SlruWorkload::make); }

TEST(SlruPowerLoss, OutlastsABootAfterACleanClose) { reboot_after_every_step(SlruWorkload::make); }

class SlruFileFault : public testing::TestWithParam<int> {};

TEST_P(SlruFileFault, LosesNothing) { fail_every_call(SlruWorkload::make, scaled(3), GetParam()); }

INSTANTIATE_TEST_SUITE_P(, SlruFileFault, testing::ValuesIn(kFileFaults),
                         [](const auto& fault) { return name_of_fault(fault.param); });

}  // namespace
}  // namespace bufmap::test
